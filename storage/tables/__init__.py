"""Inference of a table's structure from its content: header, column roles and orientation."""
