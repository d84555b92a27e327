"""`plan`: what new values would do to a cluster. `report` is the way in."""
