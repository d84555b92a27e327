# Kueue is set up already: send everything in the opted-in namespaces to their LocalQueue `main`.
policy:
  defaults:
    queue: main
