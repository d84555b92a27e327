{{/* CEL for the objects that we never touch. They must not depend on the webhook being up. */}}

{{/* Takes the CEL name of an object. MultiKueue's copies have no owner: with one, the label is a template's. */}}
{{- define "usher.cel.isChild" -}}
{{ . }}.?metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)
  && owner.apiVersion.split('/')[0] + '/' + owner.kind in {{ include "usher.parentKinds" . | fromYamlArray | toJson }})
|| {{ . }}.?metadata.?labels[?'kueue.x-k8s.io/multikueue-origin'].hasValue()
  && !{{ . }}.?metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
|| request.kind.kind == 'Pod' && (
  {{ . }}.?metadata.?labels[?'leaderworkerset.sigs.k8s.io/name'].hasValue()
  || {{ . }}.?metadata.?annotations[?'kueue.x-k8s.io/pod-suspending-parent'].hasValue())
{{- end -}}

{{/* Anyone can write those signs, so where opting out is forbidden only a trusted user's count. Elsewhere: empty. */}}
{{- define "usher.cel.isTrusted" -}}
  {{- $strict := false -}}
  {{- range include "usher.settings" . | fromJson -}}
    {{- $strict = or $strict (eq (toJson .allowOptOut) "false") -}}
  {{- end -}}
  {{- if $strict -}}
    {{- $patterns := list -}}
    {{- range .Values.policy.trustedUsers -}}
      {{- $parts := list -}}
      {{- range splitList "*" . }}{{ $parts = append $parts (regexQuoteMeta .) }}{{ end -}}
      {{- $patterns = append $patterns (join ".*" $parts) -}}
    {{- end -}}
    request.userInfo.?username.orValue('').matches({{ join "|" $patterns | printf "^(?:%s)$" | toJson }})
  {{- end -}}
{{- end -}}

{{- define "usher.cel.createConditions" -}}
- name: not-a-child-or-bound
  expression: |-
    !((
      {{- include "usher.cel.isChild" "object" | nindent 6 }}
      || request.kind.kind == 'Pod' && object.?spec.?nodeName.orValue('') != ''
    ){{ with include "usher.cel.isTrusted" . }} && {{ . }}{{ end }})
{{- end -}}
