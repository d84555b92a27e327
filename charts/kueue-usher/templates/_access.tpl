{{/* What the two accounts have in common. */}}

{{/* Takes the root, a name and a template for objects. The ServiceAccount, bound to both roles of that name. */}}
{{- define "usher.account" -}}
{{- $name := index . 1 -}}
---
{{ include (last .) (list (first .) "v1" "ServiceAccount" $name) }}
{{- range $kind := list "ClusterRole" "Role" }}
---
{{ include (last $) (list (first $) "rbac.authorization.k8s.io/v1" (print $kind "Binding") $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first $).Release.Namespace | quote }}}
{{- end }}
{{- end -}}

{{/* The rules for seeing whether a run's pods could be created and scheduled. Both processes also work without them. */}}
{{- define "usher.inventoryRules" -}}
- apiGroups: [""]
  resources: [limitranges, resourcequotas]
  verbs: [list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list, watch]
{{- if dig "readNodes" true (.Values.rbac | default dict) }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list, watch]
{{- end }}
{{- end -}}
