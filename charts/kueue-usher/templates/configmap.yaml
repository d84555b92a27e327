{{ include "usher.object" (list . "v1" "ConfigMap" (include "usher.policyName" .)) }}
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
