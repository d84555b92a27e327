{{/* At most 50 characters, which leaves room for the suffixes. */}}
{{- define "usher.fullname" -}}
  {{- $name := ternary .Release.Name (printf "%s-kueue-usher" .Release.Name) (contains "kueue-usher" .Release.Name) -}}
  {{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* Webhooks run in the order of their configurations' names, and Kueue's must see our labels. */}}
{{- define "usher.webhookName" -}}
  00-{{ include "usher.fullname" . }}
{{- end -}}

{{- define "usher.policyName" -}}
  {{ include "usher.fullname" . }}-policy
{{- end -}}

{{/* cert-manager's has another name than the server's own, which old replicas would write to during a switch. */}}
{{- define "usher.secretName" -}}
  {{- $suffix := eq .Values.certificates.source "self" | ternary "tls" "issued" -}}
  {{- .Values.certificates.secretName | default (printf "%s-%s" (include "usher.fullname" .) $suffix) -}}
{{- end -}}

{{- define "usher.selectorLabels" -}}
app.kubernetes.io/name: kueue-usher
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "usher.labels" -}}
{{ include "usher.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The metadata of an object in the release's namespace, less its name. */}}
{{- define "usher.metadata" -}}
  {{ include "usher.metadataWith" (list . dict) }}
{{- end -}}

{{/* Takes the root and more labels. */}}
{{- define "usher.metadataWith" -}}
{{- $root := first . -}}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "usher.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "usher.controllerName" -}}
  {{ include "usher.fullname" . }}-controller
{{- end -}}

{{/* The webhook's selectors cannot change, and would match any pod that has its name label. */}}
{{- define "usher.controllerSelectorLabels" -}}
app.kubernetes.io/name: kueue-usher-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "usher.controllerLabels" -}}
{{ include "usher.labels" . }}
app.kubernetes.io/component: controller
{{- end -}}

{{- define "usher.controllerMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "usher.controllerLabels" . | nindent 2 }}
{{- end -}}
