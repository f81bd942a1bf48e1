"""Making a model smaller or faster at the least cost in accuracy: what to cut, and training what is left."""
