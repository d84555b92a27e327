{{/* What the two accounts, and the admission policies, have in common. */}}

{{/* Takes the root, a name and labels. The ServiceAccount, bound to the ClusterRole and the Role of that name. */}}
{{- define "usher.account" -}}
{{- $namespace := (first .).Release.Namespace | quote -}}
{{- $name := index . 1 -}}
{{- range $kind := list "ServiceAccount" "ClusterRoleBinding" "RoleBinding" }}
---
apiVersion: {{ eq $kind "ServiceAccount" | ternary "v1" "rbac.authorization.k8s.io/v1" }}
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if ne $kind "ClusterRoleBinding" }}
  namespace: {{ $namespace }}
  {{- end }}
  labels:
    {{- last $ | nindent 4 }}
{{- if ne $kind "ServiceAccount" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ trimSuffix "Binding" $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }}}
{{- end }}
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

{{/* Takes a ValidatingAdmissionPolicy's name, its labels and an action. */}}
{{- define "usher.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ first . }}
  labels:
    {{- index . 1 | nindent 4 }}
spec:
  policyName: {{ first . }}
  validationActions: [{{ last . }}]
{{- end -}}
