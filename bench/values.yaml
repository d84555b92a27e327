# Every check has work to do: rules, limits, accelerators, replaced labels, topology and quota.
policy:
  defaults: {queue: main, priority: normal, maxRunTime: 7d}
  rules:
    - name: production-flows
      match:
        namespaces: ["*-production"]
        submitters: [flyte, metaflow]
      priority: high
      allowedPriorities: [normal, high]
    - name: distributed
      match: {kinds: [JobSet]}
      accelerator: H100
    - name: interactive
      match: {submitters: [skypilot], groups: [research]}
      maxRunTime: 12h
  accelerators:
    H100:
      topology: rack
      nodeLabels: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      pools:
        - {name: reserved, nodeLabels: {pool: h100-reserved}, quota: 8192}
        - {name: spot, nodeLabels: {pool: h100-spot}, quota: 1024}
    A100:
      nodeLabels: {cloud.google.com/gke-accelerator: nvidia-tesla-a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      quota: 256
  replaceLabels: [k8s.amazonaws.com/accelerator]
  localQueues:
    - {name: main, clusterQueue: vision, namespaces: ["vision-*"]}
    - {name: main, clusterQueue: shared}
kueue:
  priorityClasses: {low: 10, normal: 100, high: 1000}
  topologyLevels: [example.com/block, example.com/rack, kubernetes.io/hostname]
  clusterQueues:
    vision:
      quota: {H100/reserved: 512, A100: 64}
    shared: {}
