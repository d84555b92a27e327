"""Whether a run's pods could be created, and the nodes could hold them."""
