"""Results as text and as JSON. It knows nothing of how they are computed."""
