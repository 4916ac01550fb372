"""An attack is a threat model, an objective, and the one search."""
