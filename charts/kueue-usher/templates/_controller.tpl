{{/*
The `controller` values as JSON, or nothing if it is off. `helm upgrade --reuse-values` from a release that had no
controller brings none of them, so what it needs has a default here too.
*/}}
{{- define "usher.controller" -}}
  {{- $defaults := dict "enabled" true "stuckAfter" "10m" "failTimedOutJobs" true "resources" .Values.resources -}}
  {{- $controller := .Values.controller | default dict | deepCopy -}}
  {{- range $key, $value := $defaults -}}
    {{- if not (hasKey $controller $key) }}{{ $_ := set $controller $key $value }}{{ end -}}
  {{- end -}}
  {{- include "usher.check.duration" (list "controller.stuckAfter" $controller.stuckAfter) -}}
  {{- if $controller.enabled }}{{ toJson $controller }}{{ end -}}
{{- end -}}
