{{- with include "usher.controller" . }}
{{- $controller := fromJson . }}
{{- $values := $.Values }}
{{- $name := include "usher.controllerName" $ }}
{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default $.Chart.AppVersion) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "usher.controllerMetadata" $ | nindent 2 }}
spec:
  replicas: 1
  # Nothing waits for it, so a gap costs less than electing a leader would.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "usher.controllerSelectorLabels" $ | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "usher.controllerSelectorLabels" $ | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- /* A rule that keeps the webhook's replicas apart would also keep this pod off their nodes. */}}
      {{- with omit ($values.affinity | default dict) "podAntiAffinity" }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: controller
          image: {{ list $image $values.image.digest | compact | join "@" | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args:
            - controller
            - --metrics-port={{ int $values.metrics.port }}
            - --namespace={{ $.Release.Namespace }}
            - --policy-configmap={{ include "usher.policyName" $ }}
            - --kueue-namespace={{ $values.kueue.namespace }}
            - --kueue-configmap={{ $values.kueue.configMap }}
            - {{ printf "--stuck-after=%s" $controller.stuckAfter | quote }}
            {{- if $controller.failTimedOutJobs }}
            - --fail-timed-out-jobs
            {{- end }}
            - --log-level={{ $values.logLevel }}
          {{- with $values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ int $values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 10
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
---
# For the ServiceMonitor, which selects it by the release's labels.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  {{- include "usher.controllerMetadata" $ | nindent 2 }}
spec:
  selector:
    {{- include "usher.controllerSelectorLabels" $ | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int $values.metrics.port }}
      targetPort: metrics
      appProtocol: http
{{- end }}
