{{- $selector := .Values.policy.namespaceSelector -}}
{{- if not (kindIs "map" $selector) -}}
  {{- $selector = dict "matchLabels" (dict (include "usher.key.managed" .) "true") -}}
{{- end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "usher.webhookName" . }}
  labels:
    {{- include "usher.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise rewrite the namespaceSelector, and Helm's next upgrade would conflict with it.
    admissions.enforcer/disabled: "true"
    {{ include "usher.key.policyDigest" . }}: {{ include "usher.policyDigest" . | quote }}
    {{- with include "usher.layout" . }}{{ . | nindent 4 }}{{ end }}
    {{- if eq .Values.certificates.source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "usher.fullname" . }}
    {{- end }}
webhooks:
  {{- range $operation := list "create" "update" }}
  - name: {{ $operation }}.kueue-usher.io
    admissionReviewVersions: [v1]
    # With no caBundle here, an upgrade keeps the one in the cluster.
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ include "usher.fullname" $ }}
        port: {{ int $.Values.webhook.port }}
        path: /mutate
    failurePolicy: {{ $.Values.webhook.failurePolicy }}
    timeoutSeconds: {{ int $.Values.webhook.timeoutSeconds }}
    sideEffects: NoneOnDryRun
    # Kueue changes the object after us, so IfNeeded would double every call.
    reinvocationPolicy: Never
    namespaceSelector:
      {{- with $selector.matchLabels }}
      matchLabels:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      matchExpressions:
        {{- with $selector.matchExpressions }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" $.Values.kueue.namespace $.Release.Namespace | uniq | toJson }}
    rules:
      {{- range include "usher.kinds" $ | fromJson }}
      - operations: [{{ upper $operation }}]
        apiGroups: [{{ quote .group }}]
        apiVersions: [{{ .version }}]
        resources: [{{ .resource }}]
        scope: Namespaced
      {{- end }}
    matchConditions:
      {{- include (printf "usher.cel.%sConditions" $operation) $ | nindent 6 }}
  {{- end }}
