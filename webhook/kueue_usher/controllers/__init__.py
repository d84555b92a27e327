"""The loops that write to the cluster, a file for each."""
