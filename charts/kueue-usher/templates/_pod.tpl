{{/* What the webhook's pods and the controller's have in common. */}}

{{/*
Anyone may name any PriorityClass, in a pod and so in Kueue's line. A high one of our own would hand tenants that rank,
and would still be below this one.
*/}}
{{- define "usher.priorityClass" -}}
  {{ .Values.priorityClassName | default "system-cluster-critical" }}
{{- end -}}

{{/*
A Deployment's `selector` and `template`. Takes the root, and the name of a template that gives what is the Deployment's
own: {labels, pod, container}. A field of `pod` that is empty is left out.
*/}}
{{- define "usher.pods" -}}
{{- $root := first . -}}
{{- $own := include (last .) $root | fromYaml -}}
{{- $values := $root.Values -}}
{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion) -}}
selector:
  matchLabels:
    {{- toYaml $own.labels | nindent 4 }}
template:
  metadata:
    labels:
      {{- merge $own.labels ($values.podLabels | default dict) | toYaml | nindent 6 }}
    {{- with $values.podAnnotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    priorityClassName: {{ include "usher.priorityClass" $root | quote }}
    # A Service named usher would otherwise set USHER_PORT.
    enableServiceLinks: false
    securityContext:
      {{- toYaml $values.podSecurityContext | nindent 6 }}
    {{- range $field, $value := merge $own.pod (pick $values "imagePullSecrets" "nodeSelector") }}
    {{- with $value }}
    {{- dict $field . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
    # Kubernetes would wait 5 minutes to replace the pods of a lost node. The first toleration that matches counts.
    tolerations:
      {{- with $values.tolerations }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- range list "not-ready" "unreachable" }}
      - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      {{- end }}
    containers:
      - name: {{ $own.container.name }}
        image: {{ list $image $values.image.digest | compact | join "@" | quote }}
        imagePullPolicy: {{ $values.image.pullPolicy }}
        args:
          {{- range $own.container.args }}
          - {{ toJson . }}
          {{- end }}
          - --metrics-port={{ int $values.metrics.port }}
          - --namespace={{ $root.Release.Namespace }}
          - --policy-configmap={{ include "usher.policyName" $root }}
          - --kueue-namespace={{ $values.kueue.namespace }}
          - --kueue-configmap={{ $values.kueue.configMap }}
          - --log-level={{ $values.logLevel }}
        {{- with $values.extraEnv }}
        env:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        ports:
          {{- range $own.container.ports }}
          - {name: {{ . }}, containerPort: {{ int (get $values .).port }}}
          {{- end }}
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
          timeoutSeconds: {{ $own.container.readinessTimeout }}
        {{- $resources := deepCopy ($own.container.resources | default dict) }}
        {{- range $amounts := pick $resources "requests" "limits" }}
        {{- range $name, $amount := $amounts }}
        {{- if kindIs "invalid" $amount }}{{ $_ := unset $amounts $name }}
        {{- else }}{{ $_ := include "usher.stored" $amount | set $amounts $name }}{{ end }}
        {{- end }}
        {{- end }}
        resources:
          {{- toYaml $resources | nindent 10 }}
        securityContext:
          {{- toYaml $values.securityContext | nindent 10 }}
{{- end -}}
