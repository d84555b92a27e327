{{- if eq .Values.certificates.source "self" }}
# The replicas fill it. With no `data` here, an upgrade keeps what they wrote.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "usher.secretName" . }}
  {{- include "usher.metadata" . | nindent 2 }}
type: Opaque
{{- end }}
