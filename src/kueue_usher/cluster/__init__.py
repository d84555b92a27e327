"""What we know of the cluster, and the little that we do to it."""
