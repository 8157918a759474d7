"""A pytest run: its plan, its cases, and the child process that runs the backend."""
