{{- $layout := include "usher.layout" . | fromYaml }}
{{- range include "usher.flavors" . | fromJsonArray }}
---
{{ include "usher.kueueObject" (list $ "ResourceFlavor" .name $layout) }}
spec:
  {{- toYaml .spec | nindent 2 }}
{{- end }}
{{- with include "usher.topologyLevels" . | fromJsonArray }}
---
{{ include "usher.kueueObject" (list $ "Topology" (include "usher.topologyName" $)) }}
spec:
  levels:
    {{- range . }}
    - nodeLabel: {{ quote . }}
    {{- end }}
{{- end }}
