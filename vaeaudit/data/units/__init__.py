"""The unit of a budget: from black to white for images, and a spread for features."""
