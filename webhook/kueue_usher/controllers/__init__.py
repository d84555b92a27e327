"""What we write to the cluster: LocalQueues, Events, and what the replicas have to share."""
