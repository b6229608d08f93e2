"""Species trees from gene trees that each cover a subset of the taxa."""
