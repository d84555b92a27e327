{{- if .Values.tas.levels }}
{{- /* Covering `pods` gives a flavor to a pod that requests nothing. */}}
{{- $covered := append (include "usher.coveredWithAnyAccelerator" . | fromJsonArray) "pods" | uniq }}
{{- $flavors := include "usher.tasFlavors" . | fromJsonArray }}
{{ include "usher.kueueObject" (list . "ClusterQueue" "tas" (include "usher.layout" . | fromYaml)) }}
spec:
  namespaceSelector: {}
  {{- include "usher.resourceGroups" (dict "flavors" $flavors "covered" $covered "quota" dict) | nindent 2 }}
{{- end }}
