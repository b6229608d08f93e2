"""The multi-omics job, and its study."""
