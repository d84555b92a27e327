"""What we write to the cluster: the LocalQueues that the policy calls for, its last good copy, and Events."""
