"""Operators that make, move, select, sort and reduce the elements of tensors."""
