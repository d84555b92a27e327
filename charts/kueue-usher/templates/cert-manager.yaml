{{- if eq .Values.certificates.source "cert-manager" }}
{{- $name := include "usher.fullname" . }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  {{- include "usher.metadata" . | nindent 2 }}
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
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  {{- include "usher.metadata" . | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  {{- include "usher.metadata" . | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  {{- include "usher.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
