"""`plan`: what new values would do to a cluster. `compare` is the way in."""
