"""Summaries and figures of a distance matrix and its tree."""
