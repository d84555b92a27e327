"""One `Snapshot` of a cluster, and its three loaders: `live` watches, `lists` and `files`."""
