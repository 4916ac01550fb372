"""Help for people who write adapters: a package to start from, and checks of their work."""
