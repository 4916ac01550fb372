"""Anomaly scores, the detector, and its curves."""
