"""What vaeaudit knows as plain data. Nothing here imports torch."""
