"""Quantisation, packed codes, and products of quantised operands."""
