{{- /*
RBAC cannot limit a write to a field or a label, so this policy does. Each write in rbac.yaml that is not harmless as
it stands has a rule here: the resource, what must hold, and what the refusal says.
*/}}
{{- define "usher.confinement" -}}
{{- $name := include "usher.fullname" . -}}
{{- $prefix := include "usher.key.prefix" . -}}
- group: admissionregistration.k8s.io
  resource: mutatingwebhookconfigurations
  may: change only the caBundle and the path of its webhooks
  expression: >-
    variables.now.?webhooks.orValue([]).map(each, each.name) == variables.was.webhooks.map(each, each.name)
    && variables.now.webhooks.all(now, variables.was.webhooks.exists(was,
      {{ include "usher.cel.sameBut" (list "now" "was" "clientConfig") }}
      && {{ include "usher.cel.sameBut" (list "now.clientConfig" "was.clientConfig" "caBundle" "service") }}
      && {{ include "usher.cel.sameBut" (list "now.clientConfig.service" "was.clientConfig.service" "path") }}))
    && {{ include "usher.cel.sameBut" (list "variables.now.metadata" "variables.was.metadata" "annotations" "generation" "managedFields") }}
    && {{ include "usher.cel.sameBut" (list "variables.now.metadata.?annotations.orValue({})" "variables.was.metadata.?annotations.orValue({})" (print $prefix "path-key")) }}
- group: kueue.x-k8s.io
  resource: localqueues
  may: write only LocalQueues that have its owner label
  expression: >-
    [variables.was, variables.now].all(each, each == null || each.metadata.?labels[?'{{ $prefix }}owner']
      == optional.of('{{ printf "%s/%s" .Release.Namespace (include "usher.policyName" .) | sha256sum | trunc 12 }}'))
- group: kueue.x-k8s.io
  resource: workloads
  may: change only the affinity of a Workload that has no quota
  expression: >-
    !variables.was.?status.?admission.hasValue()
    && {{ include "usher.cel.sameBut" (list "variables.now.metadata" "variables.was.metadata" "generation" "managedFields") }}
    && {{ include "usher.cel.sameBut" (list "variables.now.spec" "variables.was.spec" "podSets") }}
    && variables.now.spec.podSets.map(each, each.name) == variables.was.spec.podSets.map(each, each.name)
    && variables.now.spec.podSets.all(now, variables.was.spec.podSets.exists(was,
      {{ include "usher.cel.sameBut" (list "now" "was" "template") }}
      && {{ include "usher.cel.sameBut" (list "now.template" "was.template" "spec") }}
      && {{ include "usher.cel.sameBut" (list "now.template.spec" "was.template.spec" "affinity") }}))
- group: coordination.k8s.io
  resource: leases
  may: write only Leases whose names start with "{{ $name }}."
  expression: variables.now.metadata.name.startsWith('{{ $name }}.')
- group: ""
  resource: events
  may: write only Events whose source is kueue-usher
  expression: >-
    variables.now.?source.?component == optional.of('kueue-usher')
    && variables.now.?reportingComponent.orValue('') in ['', 'kueue-usher']
# Kubernetes would fill one of type service-account-token with the token of any account in the namespace.
- group: ""
  resource: secrets
  may: create only an Opaque Secret
  expression: oldObject != null || variables.now.type == 'Opaque'
{{- end }}

{{- /* Takes two CEL maps and some keys. Whether the maps agree in all other keys, even those that Kubernetes has yet to add. */}}
{{- define "usher.cel.sameBut" -}}
  {{- $now := index . 0 }}{{ $was := index . 1 -}}
  [{{ $now }}, {{ $was }}].all(side, side.all(key, key in {{ slice . 2 | toJson }} || {{ $now }}[?key] == {{ $was }}[?key]))
{{- end }}

{{- $name := printf "%s-webhook" (include "usher.fullname" .) }}
{{- $rules := include "usher.confinement" . | fromYamlArray }}
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $name) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range $rules }}
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: [{{ quote .group }}], apiVersions: ["*"], resources: [{{ .resource }}]}
      {{- end }}
  matchConditions:
    - name: from-the-webhook
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "usher.fullname" . }}'
  variables:
    - {name: now, expression: dyn(object)}
    - {name: was, expression: dyn(oldObject)}
  validations:
    {{- range $rules }}
    - expression: {{ printf "request.resource.resource != '%s' || (%s)" .resource .expression | quote }}
      message: {{ print "kueue-usher's webhook may " .may | quote }}
      reason: Forbidden
    {{- end }}
---
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" $name) }}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
