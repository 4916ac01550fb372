"""Plan an audit, run it, and sum it up. Nothing here prints."""
