"""Neural networks: a list of layers that hold their own weights."""
