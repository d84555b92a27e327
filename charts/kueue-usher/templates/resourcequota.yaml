{{- $class := include "usher.priorityClass" . }}
{{- if hasPrefix "system-" $class }}
# GKE admits a pod of a system class only where a quota names that class. It is not meant to limit anything.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "usher.fullname" . }}
  {{- include "usher.metadata" . | nindent 2 }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ $class }}]}
{{- end }}
