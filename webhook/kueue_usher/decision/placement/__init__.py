"""Where pods go: their accelerator, flavors, topology, nodes, queue and cluster."""
