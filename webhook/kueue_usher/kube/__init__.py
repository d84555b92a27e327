"""A thin client of the Kubernetes API. It knows nothing of Kueue."""
