"""How work runs on this machine."""
