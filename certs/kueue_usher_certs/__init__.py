"""Issues, shares, rotates and publishes a webhook's serving certificate and its secret path.

It imports nothing of `kueue_usher`, and is handed its Kubernetes client: see `store.Client`.
"""
