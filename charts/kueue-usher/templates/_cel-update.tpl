{{/*
CEL for the updates that we must see. Kueue's ungating, unsuspending, evicting and finalizing are updates
too, and must go through while no replica runs.

Any field may be absent or null. `.?` tolerates that, and `usher.cel.each` does for what is iterated. Only a list
in the place of a map is an error, and validation would refuse that object anyway.
*/}}

{{/* Takes a dotted path, and gives the steps to it. */}}
{{- define "usher.cel.at" -}}
  .?{{ replace "." ".?" . }}
{{- end -}}

{{/* Takes an optional and the type that it should have. Gives its value, or an empty one. */}}
{{- define "usher.cel.each" -}}
  {{- $optional := first . -}}
  dyn(type({{ $optional }}.orValue(null)) == {{ last . }} ? {{ $optional }}.value() : dyn([]))
{{- end -}}

{{/* Takes one of a kind's `roles`. Gives a list of {old, new}, each a pod template or null. */}}
{{- define "usher.cel.pairs" -}}
  {{- $path := include "usher.cel.at" (printf "spec.%s" (coalesce .each .template)) -}}
  {{- $template := include "usher.cel.at" .template -}}
  {{- if .key -}}
{{ include "usher.cel.each" (list (print "object" $path) "list") }}.map(item, {
  'new': item{{ $template }}.orValue(null),
  'old': {{ include "usher.cel.each" (list (print "oldObject" $path) "list") }}
    .filter(was, was.?{{ .key }} == item.?{{ .key }})[?0]{{ $template }}.orValue(null)})
  {{- else if .each -}}
{{ include "usher.cel.each" (list (print "object" $path) "map") }}.map(role, {
  'new': object{{ $path }}[?role]{{ $template }}.orValue(null),
  'old': oldObject{{ $path }}[?role]{{ $template }}.orValue(null)})
  {{- else if .flat -}}
[{'new': dyn({'metadata': object{{ $path }}.orValue(null), 'spec': object{{ $path }}.orValue(null)}),
  'old': dyn({'metadata': oldObject{{ $path }}.orValue(null), 'spec': oldObject{{ $path }}.orValue(null)})}]
  {{- else -}}
[{'new': object{{ $path }}.orValue(null),
  'old': oldObject{{ $path }}.orValue(null)}]
  {{- end -}}
{{- end -}}

{{/* The pairs of the object under review, whatever its kind. */}}
{{- define "usher.cel.templates" -}}
  {{- range $kind, $entry := include "usher.kinds" . | fromJson -}}
    {{- with $entry.roles -}}
request.kind.kind == '{{ $kind }}' ?
      {{- range $index, $place := . -}}
        {{- include "usher.cel.pairs" $place | printf "%s%s" (ternary "+ " "" (gt $index 0)) | nindent 2 -}}
      {{- end }}
: {{ end -}}
  {{- end -}}
  []
{{- end -}}

{{/* Whether the old and the new object are suspended. A kind that Kueue does not unsuspend counts as suspended. */}}
{{- define "usher.cel.suspensions" -}}
  {{- $paths := dict -}}
  {{- range $kind, $entry := include "usher.kinds" . | fromJson -}}
    {{- with $entry.suspend }}{{ $_ := set $paths . (append (get $paths . | default list) $kind) }}{{ end -}}
  {{- end -}}
[oldObject, object].map(each,
  {{- range $path, $kinds := $paths }}
  request.kind.kind in {{ toJson $kinds }} ? each.?spec{{ include "usher.cel.at" $path }} == optional.of(true) :
  {{- end }}
  true)
{{- end -}}

{{/* The rest are about `pair`: the object itself or one of its pod templates, before and after. */}}

{{- define "usher.cel.settingDiffers" -}}
['labels', 'annotations'].exists(field, pair.old.?metadata[?field] != pair.new.?metadata[?field]
  && [pair.old.?metadata[?field], pair.new.?metadata[?field]].exists(side,
    {{ include "usher.cel.each" (list "side" "map") }}.exists(key,
      (key.startsWith('{{ include "usher.key.prefix" . }}') && key != '{{ include "usher.key.managed" . }}'
        || key in {{ include "usher.settingLabels" . }})
      && pair.old.?metadata[?field][?key] != pair.new.?metadata[?field][?key])))
{{- end -}}

{{/* Kueue itself adds the unconstrained annotation along with `workload`, and removes both on eviction. */}}
{{- define "usher.cel.keyWasLost" -}}
['labels', 'annotations'].exists(field, pair.old.?metadata[?field] != pair.new.?metadata[?field]
  && {{ include "usher.addedKeys" . }}
  .exists(key, pair.old.?metadata[?field][?key].hasValue() && !pair.new.?metadata[?field][?key].hasValue()
    && !(key == '{{ include "usher.key.unconstrained" . }}' && request.kind.kind != 'Pod'
      && pair.old.?metadata.?annotations[?'{{ include "usher.key.workload" . }}'].hasValue())))
{{- end -}}

{{- define "usher.cel.tolerationWasLost" -}}
[pair.old.?spec.?tolerations, pair.new.?spec.?tolerations].map(side,
  {{ include "usher.cel.each" (list "side" "list") }}.exists(toleration,
    toleration.?key == optional.of('{{ include "usher.key.accelerator" . }}'))) == [true, false]
{{- end -}}

{{/* Work with no accelerator has no toleration of ours. Kueue never changes an affinity, but may drop its empty lists. */}}
{{- define "usher.cel.exclusionWasLost" -}}
{{- $terms := include "usher.cel.at" "nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms" -}}
pair.old.?spec.?affinity != pair.new.?spec.?affinity && [[pair.old.?spec.?affinity, pair.new.?spec.?affinity].map(side,
  {{ include "usher.cel.each" (list (print "side" $terms) "list") }}.map(term,
    {{ include "usher.cel.each" (list "term.?matchExpressions" "list") }}
      .filter(rule, rule.?operator == optional.of('NotIn'))))].exists(sides, sides[0] != sides[1])
{{- end -}}

{{/* The accelerators' flavors were ruled out for pods that had none. */}}
{{- define "usher.cel.deviceWasAdded" -}}
[pair.old.?spec.?containers, pair.new.?spec.?containers].map(side,
  {{ include "usher.cel.each" (list "side" "list") }}.exists(container,
    {{ include "usher.cel.each" (list "container.?resources.?limits" "map") }}.exists(name, name.contains('/')))) == [false, true]
{{- end -}}

{{/* A server's new pods are checked only here. Containers go by name, since a later webhook may add some. */}}
{{- define "usher.cel.serverWasResized" -}}
request.kind.group == 'apps' && (pair.old.?spec.?resourceClaims != pair.new.?spec.?resourceClaims
  || {{ include "usher.cel.each" (list "pair.new.?spec.?containers" "list") }}.exists(now,
    {{ include "usher.cel.each" (list "pair.old.?spec.?containers" "list") }}.exists(was,
      was.?name == now.?name && was.?resources != now.?resources)))
{{- end -}}

{{/* Kueue only adds to a pod's selector, and never a key that the nodes lack. */}}
{{- define "usher.cel.podWasMoved" -}}
pair.old.?spec.?affinity != pair.new.?spec.?affinity
|| pair.old.?spec.?nodeSelector.orValue({}).exists(key, !pair.new.?spec.?nodeSelector[?key].hasValue())
{{- with .Values.policy.replaceLabels }}
|| {{ toJson . }}.exists(key, pair.old.?spec.?nodeSelector[?key] != pair.new.?spec.?nodeSelector[?key])
{{- end }}
{{- end -}}

{{/*
Applying a manifest again undoes our steering, and on a running object Kueue's too. Kueue's own edits come with
a change of `suspend`, or take its podset label off a suspended object.
*/}}
{{- define "usher.cel.templateWasReverted" -}}
pair.old != pair.new && [{{ include "usher.cel.suspensions" . }}].exists(suspended,
  suspended == [false, false]
  || suspended == [true, true]
    && !pair.old.?metadata.?labels[?'{{ include "usher.key.podset" . }}'].hasValue()
    && ['nodeSelector', 'affinity', 'tolerations'].exists(field, pair.old.?spec[?field] != pair.new.?spec[?field]))
{{- end -}}

{{- define "usher.cel.podWasUngated" -}}
[oldObject, object].map(each, each.?spec.?schedulingGates.orValue([])
  .exists(gate, gate.?name == optional.of('kueue.x-k8s.io/admission'))) == [true, false]
{{- end -}}

{{/* Where opting out is forbidden: an update that takes work out of Kueue's hands, or gives unqueued pods devices. */}}
{{- define "usher.cel.mayEscape" -}}
{{- $isQueued := printf "oldObject.metadata.?labels[?'%s'].hasValue()" (include "usher.key.queue" .) -}}
{{- with include "usher.cel.isTrusted" . }}
|| !{{ . }} && (
  {{ $isQueued }} && [[oldObject, object].map(each,
    each.?metadata.?ownerReferences.orValue([]).filter(owner, owner.?controller.orValue(false)))]
    .exists(sides, sides[1].size() > 0 && sides[0] != sides[1])
  || request.kind.kind == 'Pod' && (
    {{- include "usher.cel.podWasUngated" $ | nindent 4 }}
    || [oldObject, object].map(each,
      each.?metadata.?labels[?'kueue.x-k8s.io/managed'] == optional.of('true')) == [true, false])
  || request.kind.group == 'apps' && {{ include "usher.cel.hasAccelerator" (dict "root" $ "pod" "object.?spec.?template") }} && (
    request.kind.kind == 'ReplicaSet' ? oldObject.spec.?template != object.?spec.?template
    : (request.kind.kind == 'DaemonSet' || !{{ $isQueued }}) && [[oldObject, object].map(each,
      [dyn(each.?spec.?template.?spec.?resourceClaims.orValue([]))] + ['containers', 'initContainers'].map(field,
        dyn(each.?spec.?template.?spec[?field].orValue([]).map(container, container.?resources.orValue({})))))]
      .exists(sides, sides[0] != sides[1])))
{{- end }}
{{- end -}}

{{- define "usher.cel.updateConditions" -}}
- name: not-being-deleted
  expression: '!has(oldObject.metadata.deletionTimestamp)'
- name: not-a-server-without-keys
  expression: |-
    request.kind.group != 'apps' || [oldObject, object].exists(each,
      {{- include "usher.cel.asksForReview" "each" | nindent 6 }})
    {{- include "usher.cel.mayEscape" . | replace "\n" "\n    " }}
- name: not-a-child
  expression: |-
    !((
      {{- include "usher.cel.isChild" "oldObject" | nindent 6 }}
    ){{ with include "usher.cel.isTrusted" . }} && {{ . }}{{ end }})
- name: changes-what-we-manage
  expression: |-
    {{- if include "usher.cel.isTrusted" . }}
    {{- include "usher.cel.mayOverrun" . | nindent 4 }} ||
    {{- end }}
    request.operation == 'UPDATE' && (([{'own': dyn(true), 'old': oldObject, 'new': object}] + (
      request.kind.kind == 'Pod' || object.?spec == oldObject.?spec ? []
      : {{ include "usher.cel.templates" . | indent 6 | trim }}
    )).exists(pair,
      {{- include "usher.cel.settingDiffers" . | nindent 6 }}
      || oldObject.metadata.?annotations[?'{{ include "usher.key.decision" . }}'].hasValue() && (
        {{- include "usher.cel.keyWasLost" . | nindent 8 }}
        || {{ include "usher.cel.tolerationWasLost" . | indent 8 | trim }}
        || {{ include "usher.cel.exclusionWasLost" . | indent 8 | trim }}
        || request.kind.kind == 'Pod' && (
          {{- include "usher.cel.podWasMoved" . | nindent 10 }})
        || !has(pair.own) && {{ include "usher.cel.deviceWasAdded" . | indent 8 | trim }}
        || !has(pair.own) && {{ include "usher.cel.serverWasResized" . | indent 8 | trim }}
        || !has(pair.own) && {{ include "usher.cel.templateWasReverted" . | indent 8 | trim }}))
    || oldObject.metadata.?annotations[?'{{ include "usher.key.decision" . }}'].hasValue() && (
      {{- include "usher.cel.listWasReplaced" . | nindent 6 }})
    {{- with include "usher.cel.isTrusted" . }}
    {{- /* Someone who may not opt out makes the object look like a child. */}}
    || [oldObject, object].map(each,
      {{- include "usher.cel.isChild" "each" | nindent 6 }}
    ) == [false, true] && !{{ . }}
    {{- end }}
    {{- include "usher.cel.mayEscape" . | replace "\n" "\n    " }})
{{- end -}}
