"""Arrays, wherever they came from."""
