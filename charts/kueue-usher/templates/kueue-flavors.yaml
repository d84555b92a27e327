{{- $layout := include "usher.layout" . | fromYaml }}
{{- $frozen := include "usher.frozenTaints" . | fromJson }}
{{- range include "usher.flavors" . | fromJsonArray }}
{{- if hasKey $frozen .name }}{{ $_ := set .spec "nodeTaints" (get $frozen .name) }}{{ end }}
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
