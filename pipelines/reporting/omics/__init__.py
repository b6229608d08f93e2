"""Summaries and figures of a cohort."""
