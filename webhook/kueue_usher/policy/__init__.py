"""The policy and the chart's values: their model, parsing and JSON schema."""
