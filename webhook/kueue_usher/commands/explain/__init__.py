"""What would happen to a manifest, and why: the server's own review, with its reasons laid out."""
