"""`why`: a run's state, its cause, its place and its start. `asking` is the way in."""
