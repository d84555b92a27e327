{{- $name := include "usher.fullname" . -}}
{{- $metrics := .Values.metrics -}}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  {{- include "usher.metadataWith" (list . $metrics.serviceMonitor.labels) | nindent 2 }}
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
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  {{- include "usher.metadataWith" (list . $metrics.prometheusRule.labels) | nindent 2 }}
spec:
  {{- $alerts := .Files.Get "files/alerts.yaml" }}
  {{- if not (include "usher.controller" .) }}
    {{- $alerts = splitList "# The chart leaves out the rest" $alerts | first }}
  {{- end }}
  {{- $alerts | replace "job=\"kueue-usher" (print "job=\"" $name) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  {{- include "usher.metadataWith" (list . $metrics.dashboard.labels) | nindent 2 }}
data:
  kueue-usher.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
