{{- $class := include "usher.priorityClass" . }}
{{- if hasPrefix "system-" $class }}
# GKE admits a pod of a system class only where a quota names that class. It is not meant to limit anything.
{{ include "usher.object" (list . "v1" "ResourceQuota" (include "usher.fullname" .)) }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ $class }}]}
{{- end }}
