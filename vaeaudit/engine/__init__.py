"""Plan an audit, run it, check it, and sum it up. Nothing here prints."""
