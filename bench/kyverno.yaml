# The labels that values.yaml gives the benchmark's objects. It steers nothing, and checks nothing.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: queue
  annotations: {pod-policies.kyverno.io/autogen-controllers: none}
spec:
  background: false
  rules:
    - name: runs
      match:
        any:
          - resources:
              kinds: [Pod, Job, jobset.x-k8s.io/v1alpha2/JobSet]
              operations: [CREATE]
              selector:
                matchExpressions: [{key: skypilot-cluster-name, operator: DoesNotExist}]
      mutate:
        patchesJson6902: |-
          - {op: add, path: /metadata/labels/kueue.x-k8s.io~1queue-name, value: main}
          - {op: add, path: /metadata/labels/kueue.x-k8s.io~1max-exec-time-seconds, value: "604800"}
          - op: add
            path: /metadata/labels/kueue.x-k8s.io~1priority-class
            value: "{{ ends_with(request.namespace, '-production') && 'high' || 'normal' }}"
    - name: launches
      match:
        any:
          - resources:
              kinds: [Pod]
              operations: [CREATE]
              selector:
                matchExpressions: [{key: skypilot-cluster-name, operator: Exists}]
      context:
        - name: launch
          variable: {jmesPath: 'request.object.metadata.labels."skypilot-cluster-name"'}
        - name: services
          apiCall:
            urlPath: /api/v1/namespaces/{{ request.namespace }}/services?labelSelector=skypilot-cluster-name={{ launch }}
            jmesPath: >-
              {count: length(items[?!ends_with(metadata.name, '-ssh')]),
              head: items[?ends_with(metadata.name, '-head')] | [0].metadata.uid}
      mutate:
        patchesJson6902: |-
          - {op: add, path: /metadata/labels/kueue.x-k8s.io~1queue-name, value: main}
          - {op: add, path: /metadata/labels/kueue.x-k8s.io~1max-exec-time-seconds, value: "43200"}
          - {op: add, path: /metadata/labels/kueue.x-k8s.io~1priority-class, value: normal}
          - op: add
            path: /metadata/labels/kueue.x-k8s.io~1pod-group-name
            value: "{{ launch }}-{{ truncate(services.head, `8`) }}"
          - op: add
            path: /metadata/annotations/kueue.x-k8s.io~1pod-group-total-count
            value: "{{ services.count }}"
          - {op: add, path: /metadata/annotations/kueue.x-k8s.io~1retriable-in-group, value: "false"}
