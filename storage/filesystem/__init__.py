"""Literal-path operations, and the output directory with its manifest and lease."""
