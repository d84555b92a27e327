{{/* Which entries of policy.accelerators a name means, as the server's catalog has it. */}}

{{/* Case, the kind of separator and the vendor never tell two accelerators apart. */}}
{{- define "usher.normalize" -}}
  {{- $text := . -}}
  {{- if regexMatch "[^ -~]" $text -}}
    {{- range $letter, $fold := include "usher.caseFolds" . | fromJson }}{{ $text = replace $letter $fold $text }}{{ end -}}
    {{- $text = regexReplaceAll "[\\t-\\r\\x1c-\\x1f\\x85\\p{Z}]" $text " " -}}
  {{- end -}}
  {{- regexReplaceAll "^(nvidia|amd)-" (regexReplaceAll "[ _]+" (trim $text | lower) "-") "" -}}
{{- end -}}

{{/* Takes an entry's name, the entry and a normalized name. Not empty if its node labels or its model go by that name. */}}
{{- define "usher.answersTo" -}}
  {{- $entry := index . 1 -}}
  {{- $models := include "usher.models" . | fromJson -}}
  {{- $meant := dig (last .) "alone" list $models -}}
  {{- range prepend ($entry.aliases | default list) (first .) -}}
    {{- if has (dig (include "usher.normalize" .) "exact" "" $models) $meant }}true{{ end -}}
  {{- end -}}
  {{- range $pool := $entry.pools | default (list dict) -}}
    {{- $labels := mergeOverwrite dict ($entry.nodeLabels | default dict) ($pool.nodeLabels | default dict) -}}
    {{- range $key := include "usher.acceleratorKeys" . | fromJsonArray -}}
      {{- if hasKey $labels $key -}}
        {{- $value := get $labels $key | include "usher.normalize" -}}
        {{- $isExact := eq $key (include "usher.key.skypilotAccelerator" .) | or (dig $value "alone" list $models | len | eq 1) -}}
        {{- if or (eq $value (last $)) (and $isExact (has (dig $value "exact" "" $models) $meant)) }}true{{ end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
