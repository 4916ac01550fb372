"""Fine-tune an encoder against an attack, and prove the gain with audits."""
