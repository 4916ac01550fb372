"""The one search: a threat model, an objective, the ascent, and its mending."""
