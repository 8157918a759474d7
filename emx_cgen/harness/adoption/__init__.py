"""What another project needs to judge its own backend."""
