"""Summaries, figures, the methods text and the HTML report."""
