"""`doctor`: a table of pure checks judges one snapshot. `checks` is the way in."""
