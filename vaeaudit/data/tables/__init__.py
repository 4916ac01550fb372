"""Columns, numbers, rows and windows, wherever a table came from."""
