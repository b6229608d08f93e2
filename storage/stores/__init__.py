"""The Zarr stores: inputs, checkpoints and results."""
