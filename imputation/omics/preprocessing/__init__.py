"""Preparation of layers and sample designs for any imputation method."""
