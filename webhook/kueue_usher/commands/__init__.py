"""What each command does: a Snapshot in, a report out."""
