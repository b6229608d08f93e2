"""Studies, which mask observed values and compare methods on them, and data simulators."""
