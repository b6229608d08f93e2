"""Imputation of a large matrix in overlapping neighbourhoods, in O(taxa + pairs) memory."""
