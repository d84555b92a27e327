{{- /* The API server gives this warning by itself, so no server's request needs the webhook for it. */}}
{{- $kinds := pick (include "usher.kinds" . | fromJson) "Deployment" "StatefulSet" }}
{{- if and $kinds (not .Values.tas.levels) }}
{{- $name := printf "%s-unqueued" (include "usher.fullname" .) }}
{{- $labels := dict "app.kubernetes.io/component" "warning" }}
{{- $enabled := include "usher.key.enabled" . }}
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $name $labels) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector: {{ include "usher.servedNamespaces" . }}
    resourceRules:
      {{- range $kinds }}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [{{ .resource }}]}
      {{- end }}
  matchConditions:
    - name: new-pods
      expression: oldObject == null || oldObject.spec != object.spec
    - name: not-a-child
      expression: |-
        !({{ include "usher.cel.isChild" "object" | indent 8 | trim }})
  validations:
    # With `enabled`, its owner has made the choice.
    - expression: |-
        !{{ include "usher.cel.requestsAccelerator" (dict "root" . "pod" "object.spec.template") }}
        || [dyn(object.metadata), dyn(object.spec.template.metadata)].exists(meta,
          meta.?labels[?'{{ include "usher.key.queue" . }}'].hasValue()
          || [meta.?labels.orValue({}), meta.?annotations.orValue({})].exists(entries,
            '{{ $enabled }}' in entries || '{{ include "usher.key.prefix" . }}queue' in entries))
      message: >-
        kueue-usher: {{ if ne (include "usher.cel.couldBeEnabled" .) "false" }}unless a rule of the policy queues them, {{ end -}}
        its pods take accelerators that no quota counts; to queue them, create it with the label {{ $enabled }}: "true"
---
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" $name $labels) }}
spec: {policyName: {{ $name }}, validationActions: [Warn]}
{{- end }}
