"""Random valid models, a file for each family."""
