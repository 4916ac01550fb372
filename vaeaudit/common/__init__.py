"""Small helpers that every layer may use. Nothing here imports torch."""
