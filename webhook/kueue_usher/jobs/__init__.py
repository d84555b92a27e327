"""Per kind, where its pod templates and counts are. Per submitter, how it is recognised and grouped."""
