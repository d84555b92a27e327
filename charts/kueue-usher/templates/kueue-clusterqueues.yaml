{{- range $name, $queue := .Values.kueue.clusterQueues }}
{{- $spec := include "usher.resourceGroups" (dict
  "flavors" (include "usher.localFlavors" $ | fromJsonArray)
  "covered" (include "usher.coveredResources" $ | fromJsonArray)
  "quota" (include "usher.localQuota" (dict "root" $ "queue" $queue) | fromJson)
  "inCohort" true) | fromYaml }}
{{- $cohortField := eq (include "usher.kueueVersion" $) "v1beta1" | ternary "cohort" "cohortName" }}
{{- $_ := set $spec $cohortField (include "usher.fullname" $) }}
{{- /* Without a selector, Kueue admits from no namespace. */}}
{{- $_ := set $spec "namespaceSelector" ($queue.namespaceSelector | default dict) }}
{{- $_ := set $spec "preemption" (dict "reclaimWithinCohort" "Any") }}
---
{{ include "usher.kueueObject" (list $ "ClusterQueue" $name) }}
spec:
  {{- mergeOverwrite $spec ($queue.spec | default dict) | toYaml | nindent 2 }}
{{- end }}
