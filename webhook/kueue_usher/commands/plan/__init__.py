"""What new values would do to a cluster. `gather` reads it, and the rest only reasons."""
