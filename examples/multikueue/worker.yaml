# A worker. Work from the manager arrives in the queue `remote`, and its own users' work goes to `main`.
policy:
  defaults: {queue: main, priority: normal}
  accelerators:
    H100: # The name and the node labels are the manager's: its pods arrive already steered.
      nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      quota: 128
  localQueues:
    - {name: main, clusterQueue: shared}
    - {name: remote, clusterQueue: shared}
kueue:
  priorityClasses: {normal: 100}
  clusterQueues:
    shared: {}
