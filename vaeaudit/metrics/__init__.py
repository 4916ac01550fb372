"""What is measured: divergence of codes, similarity of inputs, anomaly scores, statistics."""
