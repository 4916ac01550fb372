"""Result, policy and baseline in, verdict out. Nothing here prints. See docs/gate.md."""
