"""Expectations and results: their files, and the rules for comparing and updating them."""
