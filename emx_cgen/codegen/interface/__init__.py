"""What callers see: the header, the entry points, the loader and the testbench."""
