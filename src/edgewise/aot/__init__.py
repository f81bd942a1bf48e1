"""The standalone compiler: a model, ahead of time, as a schedule in C and kernels for one microcontroller core."""
