"""What the reports of an audit say, as blocks."""
