"""From the scheduled graph to functions, and from those to C."""
