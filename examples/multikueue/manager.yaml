# The cluster to which users submit. It runs what fits on its own 16 GPUs, and sends the rest to `east`.
policy:
  defaults: {queue: main, priority: normal}
  accelerators:
    H100:
      nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      quota: 16
  localQueues:
    - {name: main, clusterQueue: shared}
  sharedWithWorkers: [registry-login]
kueue:
  priorityClasses: {normal: 100}
  clusterQueues:
    shared: {}
  remote:
    workers:
      - {name: east, kubeconfigSecret: east-kubeconfig}
    quota: {H100: 256}
