"""Cases: reading them, what they test, and the official suite."""
