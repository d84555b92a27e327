# Quotas and topology together: GPU work is packed into one rack where that is possible.
policy:
  defaults: {queue: main}
  accelerators:
    H100:
      nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      quota: 64
      topology: rack
  localQueues:
    - {name: main, clusterQueue: shared}
kueue:
  topologyLevels: [example.com/block, example.com/rack, kubernetes.io/hostname]
  clusterQueues:
    shared: {}
