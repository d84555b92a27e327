# Kueue as a topology-aware scheduler for LeaderWorkerSets, with no quotas.
tas:
  levels: [example.com/block, example.com/rack, kubernetes.io/hostname]
  accelerator: nvidia.com/gpu.present=true
