"""The gate's verdict for people and for CI systems."""
