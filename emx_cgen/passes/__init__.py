"""Rewrites of the graph of primitives. `emx_cgen.compiler` gives their order."""
