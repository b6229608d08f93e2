"""The phylogenetics job, and its study."""
