{{- $values := .Values -}}
{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default .Chart.AppVersion) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "usher.fullname" . }}
  {{- include "usher.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $values.replicaCount }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "usher.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "usher.selectorLabels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "usher.fullname" . }}
      # A Service named usher would otherwise set USHER_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (int $values.drainSeconds) 25 }}
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with $values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "usher.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: usher
          image: {{ list $image $values.image.digest | compact | join "@" | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args:
            - serve
            - --port={{ int $values.webhook.port }}
            - --metrics-port={{ int $values.metrics.port }}
            - --namespace={{ .Release.Namespace }}
            - --policy-configmap={{ include "usher.policyName" . }}
            - --service={{ include "usher.fullname" . }}
            - --webhook-configuration={{ include "usher.webhookName" . }}
            - --failure-policy={{ $values.webhook.failurePolicy }}
            - --cert-source={{ $values.certificates.source }}
            - --cert-secret={{ include "usher.secretName" . }}
            {{- if eq $values.certificates.source "self" }}
            - {{ printf "--cert-lifetime=%s" $values.certificates.lifetime | quote }}
            - {{ printf "--ca-lifetime=%s" $values.certificates.caLifetime | quote }}
            {{- end }}
            {{- with $values.webhook.clientCA }}
            - {{ printf "--client-ca=%s" . | toJson }}
            {{- end }}
            {{- with $values.webhook.clientNames }}
            - {{ join "," . | printf "--client-names=%s" | toJson }}
            {{- end }}
            - --kueue-namespace={{ $values.kueue.namespace }}
            - --kueue-configmap={{ $values.kueue.configMap }}
            - --drain-seconds={{ int $values.drainSeconds }}
            - --log-level={{ $values.logLevel }}
          {{- with $values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: webhook
              containerPort: {{ int $values.webhook.port }}
            - name: metrics
              containerPort: {{ int $values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
