{{/* The entries of `usher.knownKinds` that this release reviews, and the admin's own in the same form. */}}
{{- define "usher.kinds" -}}
  {{- $known := include "usher.knownKinds" . | fromJson -}}
  {{- $default := ternary (keys $known) (include "usher.tasKinds" . | fromJsonArray) (empty .Values.tas.levels) -}}
  {{- $kinds := dict -}}
  {{- range .Values.webhook.kinds | default $default -}}
    {{- $_ := set $kinds . (get $known .) -}}
  {{- end -}}
  {{- /* Kueue cannot queue these, so they are sent only to be refused. */ -}}
  {{- if and (include "usher.cel.isTrusted" .) (hasKey $kinds "Pod") -}}
    {{- range list "DaemonSet" "ReplicaSet" -}}
      {{- $_ := set $kinds . (dict "group" "apps" "version" "v1" "resource" (print (lower .) "s")) -}}
    {{- end -}}
  {{- end -}}
  {{- range $index, $own := .Values.webhook.externalKinds -}}
    {{- if or (hasKey $known .kind) (hasKey $kinds .kind) -}}
      {{- fail (printf "webhook.externalKinds[%d].kind: there is a kind %s already; remove this entry" $index .kind) -}}
    {{- end -}}
    {{- $fields := list .podTemplate .replicas .suspend | compact -}}
    {{- range $i, $one := $fields }}{{ range $j, $other := $fields -}}
      {{- if and (ne $i $j) (hasPrefix (print $other ".") (print $one ".")) -}}
        {{- fail (printf "webhook.externalKinds[%d]: podTemplate, replicas and suspend overlap; give each its own field" $index) -}}
      {{- end -}}
    {{- end }}{{ end -}}
    {{- $roles := ternary list (list (dict "template" .podTemplate)) (empty .podTemplate) -}}
    {{- $_ := set $kinds .kind (dict "group" (dir .apiVersion) "version" (base .apiVersion) "resource" .resource "suspend" .suspend "roles" $roles) -}}
  {{- end -}}
  {{- toJson $kinds -}}
{{- end -}}

{{/* Takes the CEL name of a Deployment or StatefulSet. Any other must not depend on the webhook being up. */}}
{{- define "usher.cel.asksForReview" -}}
{{- $maps := printf "[%s.?metadata.?labels.orValue({}), %s.?metadata.?annotations.orValue({})]" . . -}}
request.kind.kind in {{ include "usher.onRequestKinds" . }} && (
{{ . }}.?metadata.?labels[?'{{ include "usher.key.queue" . }}'].hasValue()
|| {{ $maps }}.exists(entries, entries.exists(key,
    key.startsWith('{{ include "usher.key.prefix" . }}') && key != '{{ include "usher.key.managed" . }}'))
  && !{{ $maps }}.exists(entries, entries[?'{{ include "usher.key.enabled" . }}'] == optional.of('false')))
{{- end -}}

{{/* What we add to these kinds is in a list, which applying a manifest again replaces whole. */}}
{{- define "usher.cel.listWasReplaced" -}}
request.kind.kind == 'TrainJob' && {{ include "usher.restoredManagers" . }}.exists(manager,
  [oldObject, object].map(each, {{ include "usher.cel.each" (list "each.?spec.?runtimePatches" "list") }}
    .exists(patch, patch.?manager == optional.of(manager))) == [true, false])
|| request.kind.kind == 'AppWrapper' && [[oldObject, object].map(each,
  {{ include "usher.cel.each" (list "each.?spec.?components" "list") }}.map(component, component.?template.orValue(null)))]
  .exists(sides, sides[0] != sides[1])
{{- end -}}
