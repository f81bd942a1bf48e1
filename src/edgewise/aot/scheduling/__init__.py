"""When each step runs and where each buffer lies. It sees rows and bytes, and no operator."""
