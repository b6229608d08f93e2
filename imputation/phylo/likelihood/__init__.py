"""Maximum-likelihood refinement of a tree, with a model for each gene."""
