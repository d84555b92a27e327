{{- $layout := include "usher.layout" . | fromYaml }}
{{- $live := include "usher.liveQueues" . | fromJson }}
{{- $cohorts := include "usher.cohorts" . | fromJson }}
{{- /* The guard lets a queue gain quota only once the others have given it up, so those are written first. */}}
{{- $turns := dict "giving" list "others" list "gaining" list }}
{{- range $name, $queue := include "usher.clusterQueues" . | fromJson }}
  {{- $quota := include "usher.localQuota" (dict "root" $ "queue" $queue) }}
  {{- $borrowing := dict }}
  {{- if $queue.retired }}
  {{- else if kindIs "map" $queue.borrowingLimit }}{{ $borrowing = $queue.borrowingLimit }}
  {{- else if not (kindIs "invalid" $queue.borrowingLimit) }}
    {{- range $key, $_ := fromJson $quota }}{{ $_ := set $borrowing $key 0 }}{{ end }}
  {{- end }}
  {{- $spec := include "usher.resourceGroups" (dict
    "flavors" (include "usher.localFlavors" $ | fromJsonArray)
    "covered" (include "usher.coveredResources" $ | fromJsonArray)
    "quota" (fromJson $quota)
    "borrowing" $borrowing
    "inCohort" (get $cohorts $name)) | fromYaml }}
  {{- $_ := set $spec (include "usher.cohortField" $) (get $cohorts $name) }}
  {{- /* Without a selector, Kueue admits from no namespace. */}}
  {{- $_ := set $spec "namespaceSelector" dict }}
  {{- $_ := set $spec "preemption" (dict "reclaimWithinCohort" "Any") }}
  {{- $notes := dict }}
  {{- if $queue.retired }}
    {{- /* All that it holds is now borrowed, but Kueue preempts nothing in a queue that is on hold. */}}
    {{- $_ := set $spec "stopPolicy" "Hold" }}
    {{- $notes = dict (include "usher.key.retired" $) "true" "argocd.argoproj.io/sync-wave" "-1" }}
  {{- else }}
    {{- with $queue.namespaceSelector }}{{ $_ := set $spec "namespaceSelector" . }}{{ end }}
    {{- if $queue.preemptLowerPriority }}{{ $_ := set $spec.preemption "withinClusterQueue" "LowerPriority" }}{{ end }}
    {{- range $.Values.policy.localQueues }}
      {{- if and .perUser (eq .clusterQueue $name) }}
        {{- $_ := set $spec "admissionScope" (dict "admissionMode" "UsageBasedAdmissionFairSharing") }}
      {{- end }}
    {{- end }}
    {{- $spec = mergeOverwrite $spec ($queue.spec | default dict) }}
  {{- end }}
  {{- $was := dig $name "spec" dict $live }}
  {{- $gains := include "usher.exceeds" (list $spec $was) | empty | not }}
  {{- $gives := include "usher.exceeds" (list $was $spec) | or $queue.retired | empty | not }}
  {{- $turn := eq $gains $gives | ternary "others" (ternary "gaining" "giving" $gains) }}
  {{- /* Kueue refuses an empty name, by which the values mean no cohort. */}}
  {{- if not (get $cohorts $name) }}{{ $_ := unset $spec (include "usher.cohortField" $) }}{{ end }}
  {{- $_ := dict "name" $name "spec" $spec "notes" $notes | append (get $turns $turn) | set $turns $turn }}
{{- end }}
{{- range concat $turns.giving $turns.others $turns.gaining }}
---
{{ include "usher.kueueObject" (list $ "ClusterQueue" .name $layout .notes) }}
spec:
  {{- toYaml .spec | nindent 2 }}
{{- end }}
