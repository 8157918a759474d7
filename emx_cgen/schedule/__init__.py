"""The order of the work, chosen for the memory that it needs. No choice made here changes a result."""
