{{- define "usher.controllerPod" -}}
{{- $controller := include "usher.controller" . | fromJson -}}
labels:
  {{- include "usher.controllerSelectorLabels" . | nindent 2 }}
# Never on the host's network: the API server does not call it, and its port would clash with a replica's.
pod:
  serviceAccountName: {{ include "usher.controllerName" . }}
  # A rule that keeps the webhook's replicas apart would also keep this pod off their nodes.
  affinity: {{ omit (.Values.affinity | default dict) "podAntiAffinity" | toJson }}
container:
  name: controller
  ports: [metrics]
  readinessTimeout: 10
  resources: {{ toJson $controller.resources }}
  args:
    - controller
    - --name={{ include "usher.controllerName" . }}
    - {{ printf "--stuck-after=%s" $controller.stuckAfter | quote }}
    {{- if $controller.failTimedOutJobs }}
    - --fail-timed-out-jobs
    {{- end }}
    {{- if .Values.metrics.perUser }}
    - --metrics-per-user
    {{- end }}
    {{- if and .Values.networkPolicy.enabled .Values.networkPolicy.metricsFrom }}
    - --trust-scrapers
    {{- end }}
{{- end -}}

{{- if include "usher.controller" . }}
{{ include "usher.controllerObject" (list . "apps/v1" "Deployment" (include "usher.controllerName" .)) }}
spec:
  replicas: 1
  # Nothing waits for it, so a gap costs less than electing a leader would.
  strategy:
    type: Recreate
  {{- include "usher.pods" (list . "usher.controllerPod") | nindent 2 }}
---
# For the ServiceMonitor, which selects it by the release's labels.
{{ include "usher.controllerObject" (list . "v1" "Service" (include "usher.controllerName" .)) }}
spec:
  selector:
    {{- include "usher.controllerSelectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.metrics.port }}
      targetPort: metrics
      appProtocol: http
{{- end }}
