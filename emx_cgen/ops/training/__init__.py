"""The operators of the training domain."""
