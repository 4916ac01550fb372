"""Anomaly detection: what a decoder that gives only a mean says about an input."""
