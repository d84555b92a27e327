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

{{/* Takes the root, an API version, a kind, a name, and perhaps more labels. An object up to its annotations. */}}
{{- define "usher.object" -}}
{{- $root := first . -}}
{{- $labels := merge (include "usher.selectorLabels" $root | fromYaml) (dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_")) -}}
apiVersion: {{ index . 1 }}
kind: {{ index . 2 }}
metadata:
  name: {{ index . 3 | quote }}
  {{- if not (or (regexMatch "^(admissionregistration|flowcontrol|kueue)" (index . 1)) (hasPrefix "Cluster" (index . 2))) }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- slice . 4 | first | default dict | merge $labels | toYaml | nindent 4 }}
{{- end -}}

{{- define "usher.controllerObject" -}}
  {{ include "usher.object" (append . (dict "app.kubernetes.io/component" "controller")) }}
{{- end -}}

{{- define "usher.controllerName" -}}
  {{ include "usher.fullname" . }}-controller
{{- end -}}

{{/* The webhook's selectors cannot change, and would match any pod that has its name label. */}}
{{- define "usher.controllerSelectorLabels" -}}
app.kubernetes.io/name: kueue-usher-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}
