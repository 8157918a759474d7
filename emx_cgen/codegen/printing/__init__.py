"""From statements and expressions to C text."""
