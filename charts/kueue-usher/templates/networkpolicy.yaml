{{- if .Values.networkPolicy.enabled }}
# Egress stays open: the server calls only the API server, whose address no selector can name.
{{ include "usher.object" (list . "networking.k8s.io/v1" "NetworkPolicy" (include "usher.fullname" .)) }}
spec:
  podSelector:
    matchLabels:
      {{- include "usher.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $name := list "webhook" "metrics" }}
    - ports:
        - {protocol: TCP, port: {{ int (get $.Values $name).port }}}
      {{- with get $.Values.networkPolicy (print $name "From") }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- if include "usher.controller" . }}
---
{{ include "usher.controllerObject" (list . "networking.k8s.io/v1" "NetworkPolicy" (include "usher.controllerName" .)) }}
spec:
  podSelector:
    matchLabels:
      {{- include "usher.controllerSelectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ int .Values.metrics.port }}}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
