"""The parts of `split`: costs from targets, segments as files, their timing, and the result."""
