"""The kernels for matrix products and convolutions, and the choice between them."""
