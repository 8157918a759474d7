"""Rewrites of the graph of primitives. `emx_cgen.pipeline` gives their order."""
