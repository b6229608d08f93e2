"""Numba options, and the kernels that several methods share."""
