"""Differential abundance from the observed values and the pattern of the missing ones."""
