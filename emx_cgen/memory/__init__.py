"""Memory planning: how long each temporary lives, and where it lies in the workspace."""
