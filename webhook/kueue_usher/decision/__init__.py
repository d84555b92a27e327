"""What happens to a workload, as a pure function of it, the policy and a view of the cluster.

`create.decide_create` and `update.decide_update` are the two ways in.
"""
