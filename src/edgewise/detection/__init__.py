"""Object detectors: recognizing the head, decoding its boxes, and measuring them against labels."""
