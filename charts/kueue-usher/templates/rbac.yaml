{{- $name := include "usher.fullname" . -}}
{{- $source := .Values.certificates.source -}}
{{ include "usher.account" (list . $name "usher.object") }}
---
{{ include "usher.object" (list . "rbac.authorization.k8s.io/v1" "ClusterRole" $name) }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # A SkyPilot launch's Services give its size, and its pods what a late one must copy.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- include "usher.inventoryRules" . | nindent 2 }}
  # Not in a Role, since Kueue's namespace may not exist yet.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Values.kueue.configMap | quote }}]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, resourceflavors, topologies, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list, watch, create, patch, delete]
  # A flavor that a waiting run did not ask for is ruled out in its Workload. A user's LocalQueue is made when one names it.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, patch]
  # A LocalQueue is deleted only when no Workload names it, nor any work that has yet to get one.
  {{- range omit (include "usher.kinds" . | fromYaml) "Pod" "DaemonSet" "ReplicaSet" }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .resource }}]
    verbs: [list]
  {{- end }}
  {{- if hasKey (include "usher.kinds" . | fromJson) "TrainJob" }}
  # A TrainJob's pods are in its runtime.
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes, trainingruntimes]
    verbs: [get]
  {{- end }}
  # Only for a workload that has claims: what they ask for, and whether Kueue is recent enough to count them.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [workloads.kueue.x-k8s.io]
    verbs: [get]
  # To leave alone what another release has labelled.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list, watch]
  # To publish the CA and the secret path. confinement.yaml narrows this and every other write.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "usher.webhookName" . }}]
    verbs: [get, list, watch, patch]
---
{{ include "usher.object" (list . "rbac.authorization.k8s.io/v1" "Role" $name) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "usher.policyName" . }}]
    verbs: [get, list, watch]
  # For each namespace: where the replicas agree on new pod groups, and note the time that stopped runs have left.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch]
  # With a name, `create` allows only a server-side apply of that object.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "usher.policyName" . }}-last-good]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "usher.secretName" . | quote }}]
    verbs: [get, list, watch{{ if eq $source "self" }}, create, patch{{ end }}]
