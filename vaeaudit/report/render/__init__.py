"""Draw a report's blocks for the terminal, a page or Markdown."""
