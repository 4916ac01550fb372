"""Find the damage that a model's gradient does not point to."""
