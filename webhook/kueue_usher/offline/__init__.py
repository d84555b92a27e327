"""Manifests and values that stand for a cluster, for `explain` and `demo`."""
