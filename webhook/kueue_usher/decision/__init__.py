"""What happens to a workload, as a pure function of it, the policy and a view of the cluster.

`create.decide_create` and `update.decide_update` are the two ways in. Each is a run of steps. A step changes
nothing: it returns a value, and with it a `Report` of what it found wrong or could not know.
"""
