"""Generators of microcontroller kernels. They take shapes, numbers and pointers, and know no graph.

Images are NHWC without padding. A kernel with a window computes one row of its output, from a pointer to each row
under the window, so the rows may lie in a ring buffer.
"""
