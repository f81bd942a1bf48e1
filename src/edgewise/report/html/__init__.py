"""Reports as one self-contained page each: no network, and every name from a file is escaped."""
