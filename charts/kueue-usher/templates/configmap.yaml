apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "usher.policyName" . }}
  {{- include "usher.metadata" . | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
  chart.yaml: |
    {{- dict "kueue" .Values.kueue "tas" .Values.tas "webhook" (pick .Values.webhook "kinds") | toYaml | nindent 4 }}
