"""The passes over the loops of one function. They see only flat buffers, and know nothing of the graph or of C."""
