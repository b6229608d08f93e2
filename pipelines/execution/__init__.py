"""The Dask runner, and the clusters that it uses."""
