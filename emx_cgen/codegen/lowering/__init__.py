"""The stages that turn the nodes into functions, and into the entry point that calls them."""
