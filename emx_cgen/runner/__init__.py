"""Building generated C and running it in a child process."""
