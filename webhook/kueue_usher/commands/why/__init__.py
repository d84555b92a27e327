"""What `kueue-usher why` does. Only `reading` talks to a cluster; an answer is a pure function."""
