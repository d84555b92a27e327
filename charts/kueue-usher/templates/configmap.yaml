apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "usher.policyName" . }}
  {{- include "usher.metadata" . | nindent 2 }}
  {{- with include "usher.layout" . }}
  annotations:
    {{- . | nindent 4 }}
  {{- end }}
data:
  {{- range $key, $text := include "usher.policyData" . | fromJson }}
  {{- if hasPrefix "{" $text }}
  {{ $key }}: {{ printf "%+q" $text }}
  {{- else }}
  {{ $key }}: |
    {{- trimSuffix "\n" $text | nindent 4 }}
  {{- end }}
  {{- end }}
