"""The real server on loopback, with example objects in place of a cluster."""
