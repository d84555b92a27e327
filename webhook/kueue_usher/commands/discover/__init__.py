"""Reads nodes, and proposes the chart's values for them."""
