"""The default method: several base learners for each feature, stacked on holdout cells."""
