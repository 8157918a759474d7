"""From the graph's nodes to loops and statements."""
