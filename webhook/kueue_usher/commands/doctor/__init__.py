"""`doctor`: facts are gathered once, and a table of pure checks judges them."""
