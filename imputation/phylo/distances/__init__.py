"""Imputation and diagnostics of distance matrices."""
