{{/* What the server is told. */}}

{{/*
People read the ConfigMap, so it is YAML where all of its text is plain. Helm's YAML is not safe for any other: it
leaves a non-breaking space, `<<` and `.5_` unquoted, changes U+0085, and gives nothing for a DEL. JSON is exact.
*/}}
{{- define "usher.document" -}}
  {{- if toJson . | regexMatch `[^ -~]|\\|"\.[-+0-9eE]*_` }}{{ toPrettyJson . }}{{ else }}{{ toYaml . }}{{ end }}
{{ end -}}

{{- define "usher.policyData" -}}
  {{- $chart := dict "kueue" (omit .Values.kueue "flavorNames" "flavorTaints" "allowUnsafeChanges") "tas" .Values.tas "webhook" (pick .Values.webhook "kinds") -}}
  {{- /* The first release's replicas refuse a key that they do not know. */ -}}
  {{- with .Values.kueue.flavorNames }}{{ $_ := set $chart.kueue "flavorNames" . }}{{ end -}}
  {{- with .Values.webhook.externalKinds }}{{ $_ := set $chart.webhook "externalKinds" . }}{{ end -}}
  {{- dict "policy.yaml" (include "usher.document" .Values.policy) "chart.yaml" (include "usher.document" $chart) | toJson -}}
{{- end -}}

{{/* By this, `doctor` knows whether the ConfigMap still holds the policy that the conditions were made from. */}}
{{- define "usher.policyDigest" -}}
  {{- $data := include "usher.policyData" . | fromJson -}}
  {{- print (get $data "chart.yaml") (get $data "policy.yaml") | sha256sum -}}
{{- end -}}

{{/* The selector of the namespaces that the release serves, as JSON. */}}
{{- define "usher.servedNamespaces" -}}
  {{- $selector := .Values.policy.namespaceSelector -}}
  {{- if not (kindIs "map" $selector) }}{{ $selector = dict "matchLabels" (dict (include "usher.key.managed" .) "true") }}{{ end -}}
  {{- $never := list "kube-system" .Values.kueue.namespace .Release.Namespace | uniq -}}
  {{- $rules := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $never | append ($selector.matchExpressions | default list) -}}
  {{- $served := dict "matchExpressions" $rules -}}
  {{- with $selector.matchLabels }}{{ $_ := set $served "matchLabels" . }}{{ end -}}
  {{- toJson $served -}}
{{- end -}}
