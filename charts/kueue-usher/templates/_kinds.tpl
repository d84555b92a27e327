{{/* The entries of `usher.knownKinds` that this release reviews. */}}
{{- define "usher.kinds" -}}
  {{- $known := include "usher.knownKinds" . | fromJson -}}
  {{- $default := ternary (keys $known) (include "usher.tasKinds" . | fromJsonArray) (empty .Values.tas.levels) -}}
  {{- $kinds := dict -}}
  {{- range .Values.webhook.kinds | default $default -}}
    {{- $_ := set $kinds . (get $known .) -}}
  {{- end -}}
  {{- toJson $kinds -}}
{{- end -}}
