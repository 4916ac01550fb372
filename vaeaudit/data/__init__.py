"""Turn users' files into tensors."""
