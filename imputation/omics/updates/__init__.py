"""Imputation of a cohort that has grown since a previous result."""
