{{- $name := include "usher.fullname" . -}}
{{- $metrics := .Values.metrics -}}
{{- if $metrics.serviceMonitor.enabled }}
---
{{ include "usher.object" (list . "monitoring.coreos.com/v1" "ServiceMonitor" $name $metrics.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "usher.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      # A run's `namespace` must not give way to the controller's.
      honorLabels: true
      interval: {{ $metrics.serviceMonitor.interval }}
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
{{ include "usher.object" (list . "monitoring.coreos.com/v1" "PrometheusRule" $name $metrics.prometheusRule.labels) }}
spec:
  {{- $alerts := .Files.Get "files/alerts.yaml" }}
  {{- if not (include "usher.controller" .) }}
    {{- $alerts = splitList "# The chart leaves out the rest" $alerts | first }}
  {{- end }}
  {{- $alerts | replace "job=\"kueue-usher" (print "job=\"" $name) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
{{ include "usher.object" (list . "v1" "ConfigMap" (print $name "-dashboard") $metrics.dashboard.labels) }}
data:
  kueue-usher.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
