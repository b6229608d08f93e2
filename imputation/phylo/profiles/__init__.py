"""Allele distances from cgMLST profiles with missing calls."""
