"""ML programs: typed operations, with their weights in a file beside them."""
