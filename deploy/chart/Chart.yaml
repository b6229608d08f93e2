apiVersion: v2
name: gapmend
description: Scheduled gapmend jobs, each run on a Dask cluster of its own
version: 0.1.0
kubeVersion: ">=1.27.0-0"
