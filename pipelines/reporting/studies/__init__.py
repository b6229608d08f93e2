"""Summaries and figures of both kinds of study."""
