"""The one search, and what helps it over slopes that a model hides."""
