"""Where tensors lie: the workspace and the weights."""
