"""What Kueue would reject, never start, or let past its quota."""
