# Two teams share two kinds of GPU. The chart makes all of Kueue's objects.
policy:
  defaults: {queue: main, priority: normal}
  rules:
    - name: production-flows
      match:
        namespaces: ["*-production"]
        submitters: [flyte, metaflow]
      priority: high
      allowedPriorities: [normal, high]
  accelerators:
    H100:
      aliases: [hopper]
      nodeLabels: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      pools:
        - {name: reserved, nodeLabels: {pool: h100-reserved}, quota: 64}
        - {name: spot, nodeLabels: {pool: h100-spot}, quota: 32}
    A100:
      nodeLabels: {cloud.google.com/gke-accelerator: nvidia-tesla-a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      quota: 8
  # Flyte selects on this key unless told otherwise, and these nodes lack it.
  replaceLabels: [k8s.amazonaws.com/accelerator]
  localQueues:
    - {name: main, clusterQueue: vision, namespaces: ["vision-*"]}
    - {name: main, clusterQueue: shared}
kueue:
  priorityClasses: {normal: 100, high: 1000}
  clusterQueues:
    vision:
      quota: {H100/reserved: 48, cpu: 500}
    shared: {}
