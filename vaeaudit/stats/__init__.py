"""Intervals and rankings, in NumPy."""
