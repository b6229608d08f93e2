"""The report's figures, each as an SVG file."""
