{{- range $name, $value := .Values.kueue.priorityClasses }}
---
{{ include "usher.kueueObject" (list $ "WorkloadPriorityClass" $name) }}
value: {{ int64 $value }}
{{- end }}
