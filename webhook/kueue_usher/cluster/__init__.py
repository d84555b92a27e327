"""What we read of a running cluster: watch caches, live look-ups, and a snapshot for commands."""
