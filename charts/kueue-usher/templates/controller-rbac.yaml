{{- with include "usher.controller" . }}
{{- $controller := fromJson . }}
{{- $name := include "usher.controllerName" $ }}
{{- $makesQueues := include "usher.nodeFlavors" $ | fromJsonArray }}
{{- $policy := include "usher.policyName" $ }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "usher.controllerMetadata" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "usher.controllerLabels" $ | nindent 4 }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, topologies, workloadpriorityclasses, workloads]
    verbs: [list, watch]
  # Pods show whether an admitted run runs, which groups are incomplete, and what holds devices outside the queues.
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  # It lists its own at a start, so as not to repeat them, and patches them to keep them alive.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  {{- if dig "readNodes" true ($.Values.rbac | default dict) }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $.Values.kueue.configMap | quote }}]
    verbs: [list, watch]
  {{- if $makesQueues }}
  # For those of the chart's that the values have dropped. Kueue's finalizers keep any that is in use.
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors, topologies]
    verbs: [delete]
  {{- end }}
  {{- if $controller.failTimedOutJobs }}
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "usher.controllerLabels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  {{- include "usher.controllerMetadata" $ | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $policy }}, {{ $policy }}-last-good]
    verbs: [list, watch]
  {{- if $makesQueues }}
  # It deletes no ClusterQueue during an upgrade.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  {{- include "usher.controllerMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
