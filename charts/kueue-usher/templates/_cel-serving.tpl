{{/*
CEL for the pods of Deployments and StatefulSets. Most are left as they are, and must be replaced while no replica
runs. So one is sent only if its own keys or a rule could queue it. What CEL cannot see is taken to match.
*/}}

{{/* Takes one name or a list of them. */}}
{{- define "usher.asList" -}}
  {{ kindIs "slice" . | ternary . (list .) | toJson }}
{{- end -}}

{{/* Takes {text, patterns}: a CEL string, and one name or several with `*` for any text. */}}
{{- define "usher.cel.isAnyOf" -}}
  {{- $patterns := include "usher.asList" .patterns | fromJsonArray -}}
  {{- if has "*" $patterns -}}
    true
  {{- else -}}
    {{- /* Searching a long annotation could pass the API server's limit on a condition's cost. */ -}}
    (size({{ .text }}) > 256 || {{ .text }}.matches({{ include "usher.cel.patterns" $patterns }}))
  {{- end -}}
{{- end -}}

{{/* Takes a `match`, and gives a test of its labels and annotations. */}}
{{- define "usher.cel.hasMetadata" -}}
  {{- $tests := list -}}
  {{- range $field := list "labels" "annotations" -}}
    {{- range $key, $patterns := get $ $field | default dict -}}
      {{- $entry := printf "object.?metadata.?%s[?%s]" $field (include "usher.cel.string" $key) -}}
      {{- $tests = append $tests (print $entry ".hasValue()") -}}
      {{- $tests = append $tests (include "usher.cel.isAnyOf" (dict "text" (print $entry ".value()") "patterns" $patterns)) -}}
    {{- end -}}
  {{- end -}}
  {{- without $tests "true" | join " && " | default "true" -}}
{{- end -}}

{{/* Takes a list of submitters. */}}
{{- define "usher.cel.isSubmittedBy" -}}
  {{- $all := list -}}
  {{- $tests := list -}}
  {{- range $name, $marks := include "usher.submitters" . | fromJson -}}
    {{- range $marks -}}
      {{- $all = append $all (include "usher.cel.hasMetadata" .) -}}
      {{- if has $name $ }}{{ $tests = append $tests (last $all) }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- if has "other" . }}{{ $tests = append $tests (join " || " $all | printf "!(%s)") }}{{ end -}}
  ({{ join " || " $tests }})
{{- end -}}

{{/*
Takes {root, pod, evenZero}, where `pod` is the CEL name of a pod or a template. Which accelerator it would get is for
the server to say.
*/}}
{{- define "usher.cel.requestsAccelerator" -}}
  {{- $resources := include "usher.acceleratorResources" . | fromJsonArray -}}
  {{- range .root.Values.policy.accelerators }}{{ $resources = append $resources (include "usher.resourceOf" .) }}{{ end -}}
  {{- range include "usher.acceleratorPrefixes" . | fromJsonArray }}{{ $resources = append $resources (print . "*") }}{{ end -}}
  {{- $spec := print .pod ".?spec" -}}
  [dyn({{ $spec }}.?containers.orValue([])), dyn({{ $spec }}.?initContainers.orValue([])), dyn([{{ $spec }}.orValue({})])]
  {{- "" }}.exists(group, group.exists(each, [each.?resources.?requests, each.?resources.?limits, each.?overhead]
  {{- "" }}.exists(amounts, amounts.orValue({}).exists(name,
  {{- "" }} name.matches({{ uniq $resources | include "usher.cel.patterns" }})
  {{- if not .evenZero }} && string(amounts.value()[name]) != '0'{{ end }}))))
{{- end -}}

{{/* Likewise. A claim may be for one. */}}
{{- define "usher.cel.hasAccelerator" -}}
  ({{ .pod }}.?spec.?resourceClaims.hasValue() || {{ include "usher.cel.requestsAccelerator" . }})
{{- end -}}

{{/* Takes the root and a rule's `match`. A namespace's labels are not in the request. */}}
{{- define "usher.cel.couldMatch" -}}
  {{- $match := last . -}}
  {{- $tests := list -}}
  {{- with $match.kinds -}}
    {{- $kinds := include "usher.asList" . | fromJsonArray -}}
    {{- $owners := list -}}
    {{- range $owner, $kind := include "usher.servingOwners" . | fromJson -}}
      {{- if or (has $kind $kinds) (has "Pod" $kinds) }}{{ $owners = append $owners $owner }}{{ end -}}
    {{- end -}}
    {{- $tests = append $tests (include "usher.cel.isOwnedBy" (list "object" $owners)) -}}
    {{- if not $owners }}{{ $tests = list "false" }}{{ end -}}
  {{- end -}}
  {{- range $field, $text := dict "namespaces" "request.namespace" "users" "request.userInfo.?username.orValue('')" -}}
    {{- with get $match $field }}{{ $tests = append $tests (include "usher.cel.isAnyOf" (dict "text" $text "patterns" .)) }}{{ end -}}
  {{- end -}}
  {{- with $match.priorityClassNames -}}
    {{- $name := "object.?spec.?priorityClassName.orValue('')" -}}
    {{- $tests = concat $tests (list (print $name " != ''") (include "usher.cel.isAnyOf" (dict "text" $name "patterns" .))) -}}
  {{- end -}}
  {{- with $match.groups -}}
    {{- $isGroup := include "usher.cel.isAnyOf" (dict "text" "group" "patterns" .) -}}
    {{- $tests = append $tests (printf "request.userInfo.?groups.orValue([]).exists(group, %s)" $isGroup) -}}
  {{- end -}}
  {{- $tests = append $tests (include "usher.cel.hasMetadata" $match) -}}
  {{- with $match.submitters }}{{ $tests = append $tests (include "usher.asList" . | fromJsonArray | include "usher.cel.isSubmittedBy") }}{{ end -}}
  {{- if $match.accelerators }}{{ $tests = append $tests (include "usher.cel.hasAccelerator" (dict "root" (first .) "pod" "object" "evenZero" true)) }}{{ end -}}
  {{- has "false" $tests | ternary "false" (without $tests "true" | join " && " | default "true") -}}
{{- end -}}

{{- define "usher.cel.couldBeEnabled" -}}
  {{- $rules := .Values.policy.rules | default list -}}
  {{- if .Values.tas.levels }}{{ $rules = append $rules (dict "enabled" true "match" (dict "accelerators" "*")) }}{{ end -}}
  {{- $tests := list -}}
  {{- range $rules -}}
    {{- if .enabled }}{{ $tests = append $tests (include "usher.cel.couldMatch" (list $ (.match | default dict))) }}{{ end -}}
  {{- end -}}
  {{- $any := without (uniq $tests) "false" | join "\n|| " | default "false" -}}
  {{- /* The API server limits the size and the cost of a condition. */ -}}
  {{- gt (len $any) 50000 | ternary "true" $any -}}
{{- end -}}

{{/* An unknown key of ours counts too, so that its owner hears of the slip. */}}
{{- define "usher.cel.hasQueueingKey" -}}
[object.?metadata.?labels.orValue({}), object.?metadata.?annotations.orValue({})].exists(entries, entries.exists(key,
  key in {{ include "usher.queueingKeys" . }}
  || key.startsWith('{{ include "usher.key.prefix" . }}') && key != '{{ include "usher.key.managed" . }}'
    && !(key in {{ include "usher.passiveKeys" . }})
    && !(key == '{{ include "usher.key.enabled" . }}' && entries[key] == 'false')))
{{- end -}}

{{- define "usher.cel.servingCondition" -}}
{{- $isTrusted := include "usher.cel.isTrusted" . -}}
{{- $enabled := include "usher.key.enabled" . -}}
- name: not-a-server-that-stays-unqueued
  expression: |-
    request.kind.kind != 'Pod' ? request.kind.group != 'apps'
      || {{ include "usher.cel.asksForReview" "object" | indent 6 | trim }}
      {{- with $isTrusted }}
      || !{{ . }} && {{ include "usher.cel.hasAccelerator" (dict "root" $ "pod" "object.?spec.?template") }}
      {{- end }}
    : !{{ include "usher.cel.isOwnedBy" (list "object" (include "usher.servingOwners" . | fromJson | keys | sortAlpha)) | indent 4 | trim }}
    || {{ include "usher.cel.hasQueueingKey" . | indent 4 | trim }}
    {{- if $isTrusted }}
    || !{{ $isTrusted }}
    || (
    {{- else }}
    {{- /* With no queueing key, one that is there says false, and outranks every rule. */}}
    || !object.?metadata.?labels[?'{{ $enabled }}'].hasValue()
      && !object.?metadata.?annotations[?'{{ $enabled }}'].hasValue() && (
    {{- end }}
      {{- include "usher.cel.couldBeEnabled" . | nindent 6 }})
{{- end -}}
