"""What the chart renders and guards, in Python, and the parts of it that are generated."""
