"""Typed views of Kubernetes' and Kueue's objects, with only the fields that we read."""
