"""What is said of a run. `why`, `runs` and the controller all ask here."""
