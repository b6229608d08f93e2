"""The published methods. Each is a module with ``predict(distance, rng)``."""
