"""The model as an audit sees it: the adapter, its codes, and the one pipeline that calls it."""
