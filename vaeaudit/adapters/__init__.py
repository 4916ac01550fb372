"""Adapters: finding them, reading checkpoints safely, and the bundled ones."""
