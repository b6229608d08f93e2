"""Imputation of a cohort that exceeds memory, one block of features at a time.

A block is imputed as a small cohort is. Its context is a covariance sketch of every layer, and a
bounded set of candidate predictors from the other blocks.
"""
