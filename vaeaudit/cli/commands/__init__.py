"""A thin file for each command. Each imports heavy packages only when it runs."""
