"""Results and verdicts as people and CI systems read them. Nothing here imports torch."""
