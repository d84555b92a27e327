{{- if eq .Values.certificates.source "cert-manager" }}
{{- $name := include "usher.fullname" . }}
{{ include "usher.object" (list . "cert-manager.io/v1" "Certificate" $name) }}
spec:
  secretName: {{ include "usher.secretName" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- .Values.certificates.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not .Values.certificates.issuerRef }}
---
# A lasting CA, so that renewing the serving certificate does not change what the API server must trust.
{{ include "usher.object" (list . "cert-manager.io/v1" "Issuer" $name) }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
{{ include "usher.object" (list . "cert-manager.io/v1" "Certificate" (print $name "-ca")) }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
{{ include "usher.object" (list . "cert-manager.io/v1" "Issuer" (print $name "-root")) }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
