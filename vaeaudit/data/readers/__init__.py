"""A file for each format. `registry` picks one, and `fitting` cuts what it read into inputs."""
