"""Holding compiled C against a reference runtime: the inputs, the reference, and the judgement."""
