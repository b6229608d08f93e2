"""Distances from alignments. ``impute.impute_alignment`` calls the other modules in order."""
