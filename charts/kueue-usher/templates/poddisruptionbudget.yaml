{{- if .Values.podDisruptionBudget.enabled }}
{{ include "usher.object" (list . "policy/v1" "PodDisruptionBudget" (include "usher.fullname" .)) }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "usher.selectorLabels" . | nindent 6 }}
{{- end }}
