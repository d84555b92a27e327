{{/* CEL for the objects that we never touch. They must not depend on the webhook being up. */}}

{{/* Any text as a CEL string, in ASCII. Helm would cut the words "<no value>" out of it. */}}
{{- define "usher.cel.string" -}}
  {{ printf "%+q" . | replace "<" "\\x3c" }}
{{- end -}}

{{/* Takes a list of names with `*` for any text, and gives a regular expression as a CEL string. */}}
{{- define "usher.cel.patterns" -}}
  {{- $patterns := list -}}
  {{- range . -}}
    {{- $parts := list -}}
    {{- range splitList "*" . }}{{ $parts = append $parts (regexQuoteMeta .) }}{{ end -}}
    {{- $patterns = append $patterns (join ".*" $parts) -}}
  {{- end -}}
  {{- join "|" $patterns | printf "^(?s:%s)$" | include "usher.cel.string" -}}
{{- end -}}

{{/* Takes the CEL name of an object, and a list of group/Kind. An apiVersion with no slash has no group. */}}
{{- define "usher.cel.isOwnedBy" -}}
{{ first . }}.?metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)
  && owner.apiVersion.contains('/') && owner.apiVersion.split('/')[0] + '/' + owner.kind in {{ last . | toJson }})
{{- end -}}

{{/* Takes the CEL name of an object. MultiKueue's copies have no owner: with one, the label is a template's. */}}
{{- define "usher.cel.isChild" -}}
{{ include "usher.cel.isOwnedBy" (list . (include "usher.parentKinds" . | fromJsonArray)) }}
  && {{ . }}.metadata.ownerReferences.all(owner, !owner.?controller.orValue(false) || owner.apiVersion ==
    {{ include "usher.parentVersions" . }}[?(owner.apiVersion.split('/')[0] + '/' + owner.kind)].orValue(owner.apiVersion))
|| {{ . }}.?metadata.?labels[?'{{ include "usher.key.copy" . }}'].hasValue()
  && !{{ . }}.?metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
|| request.kind.group == 'apps' && {{ . }}.?metadata.?labels[?'{{ include "usher.key.lws" . }}'].hasValue()
{{- range $field, $keys := include "usher.childPodKeys" . | fromJson }}
{{- range $keys }}
|| request.kind.kind == 'Pod' && {{ $ }}.?metadata.?{{ $field }}[?'{{ . }}'].hasValue()
{{- end }}
{{- end }}
{{- end -}}

{{/* Anyone can write those signs, so where opting out is forbidden only a trusted user's count. Elsewhere: empty. */}}
{{- define "usher.cel.isTrusted" -}}
  {{- $strict := false -}}
  {{- range include "usher.settings" . | fromJson -}}
    {{- $strict = or $strict (eq (toJson .allowOptOut) "false") -}}
  {{- end -}}
  {{- if $strict -}}
    request.userInfo.?username.orValue('').matches({{ include "usher.cel.patterns" .Values.policy.trustedUsers }})
  {{- end -}}
{{- end -}}

{{- define "usher.cel.createConditions" -}}
- name: not-a-child-or-bound
  expression: |-
    !((
      {{- include "usher.cel.isChild" "object" | nindent 6 }}
      || request.kind.kind == 'Pod' && object.?spec.?nodeName.orValue('') != ''
    ){{ with include "usher.cel.isTrusted" . }} && {{ . }}{{ end }})
{{ include "usher.cel.servingCondition" . }}
{{- end -}}
