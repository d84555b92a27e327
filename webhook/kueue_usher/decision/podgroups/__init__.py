"""Making one Workload of several plain pods."""
