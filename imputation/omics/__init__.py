"""Multi-omics cohorts: completion, the miRNA-mRNA network and their scores."""
