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

{{- define "usher.secretName" -}}
  {{ .Values.certificates.secretName | default (printf "%s-tls" (include "usher.fullname" .)) }}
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

{{/* The metadata of an object in the release's namespace. It ends in the labels, so more can follow. */}}
{{- define "usher.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "usher.labels" . | nindent 2 }}
{{- end -}}
