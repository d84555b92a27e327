policy:
  defaults: {queue: main, priority: normal}
  rules:
    - name: nightly-flows
      match: {submitters: metaflow, annotations: {metaflow/flow_name: "Nightly*"}}
      priority: low
      maxRunTime: 12h
    - {name: launches, match: {submitters: skypilot}, maxRunTime: 8h}
  accelerators:
    H100:
      nodeLabels: {pool: h100}
      quota: 32
    A100:
      nodeLabels: {pool: a100}
      quota: 16
  localQueues:
    - {name: main, clusterQueue: shared}
kueue:
  priorityClasses: {low: 10, normal: 100, high: 1000}
  clusterQueues: {shared: {}}
