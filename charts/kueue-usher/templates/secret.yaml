{{- if eq .Values.certificates.source "self" }}
# The replicas fill it. With no `data` here, an upgrade keeps what they wrote.
{{ include "usher.object" (list . "v1" "Secret" (include "usher.secretName" .)) }}
type: Opaque
{{- end }}
