"""Where pods go: their accelerator, flavors, topology, queue and cluster."""
