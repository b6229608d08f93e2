"""Analyses of an imputed cohort."""
