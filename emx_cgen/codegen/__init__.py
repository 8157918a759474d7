"""From the graph of primitives to C: loops, the memory plan, names, and the printer."""
