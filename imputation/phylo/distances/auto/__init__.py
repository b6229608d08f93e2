"""The default method for distance matrices. ``refinement`` has its main loop."""
