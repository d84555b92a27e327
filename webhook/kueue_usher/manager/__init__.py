"""The process of `kueue-usher controller`: what is slow, or needs wider permissions than the webhook has."""
