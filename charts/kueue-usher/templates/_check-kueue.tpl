{{/* Checks of the values that Kueue's objects are made from. */}}

{{/* Takes a path and an amount. */}}
{{- define "usher.check.count" -}}
  {{- $amount := include "usher.quantity" (last .) -}}
  {{- if not (regexMatch "^[0-9]{1,9}$" $amount) -}}
    {{- fail (printf "%s: %s is not a number of accelerators; write a whole number such as 64" (first .) $amount) -}}
  {{- end -}}
{{- end -}}

{{/* Takes {path, quota, flavors, covered}. */}}
{{- define "usher.check.quota" -}}
  {{- $pools := list -}}
  {{- $resources := .covered -}}
  {{- range rest .flavors -}}
    {{- $pools = append $pools .key -}}
    {{- $resources = without $resources .resource -}}
  {{- end -}}
  {{- range $key, $amount := .quota -}}
    {{- $path := printf "%s.%s" $.path $key -}}
    {{- if has $key $pools -}}
      {{- include "usher.check.count" (list $path $amount) -}}
    {{- else if not (has $key $resources) -}}
      {{- fail (printf "%s: no accelerator, pool or resource to limit has this name; use one of %s. More come from policy.accelerators and kueue.extraResources" $path (concat $pools $resources | join ", ")) -}}
    {{- else if include "usher.quantity" $amount | regexMatch "[0-9]{31}|e[-+][0-9]{3}" -}}
      {{- fail (printf "%s: %v is not a quantity; write one such as 8, 500m or 16Gi" $path $amount) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Takes the root and the name of a retired queue. */}}
{{- define "usher.check.retired" -}}
  {{- range $index, $entry := (first .).Values.policy.localQueues -}}
    {{- if eq $entry.clusterQueue (last $) -}}
      {{- fail (printf "policy.localQueues[%d].clusterQueue: %q is retired, and would start no work; name another queue" $index (last $)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.shares" -}}
  {{- $flavors := include "usher.localFlavors" . | fromJsonArray -}}
  {{- $covered := include "usher.coveredResources" . | fromJsonArray -}}
  {{- $heir := "" -}}
  {{- range $name, $queue := .Values.kueue.clusterQueues -}}
    {{- $path := printf "kueue.clusterQueues.%s.quota" $name -}}
    {{- if and (not $queue.retired) (kindIs "map" $queue.borrowingLimit) -}}
      {{- include "usher.check.quota" (dict
        "path" (printf "kueue.clusterQueues.%s.borrowingLimit" $name) "quota" $queue.borrowingLimit "flavors" $flavors "covered" $covered) -}}
    {{- end -}}
    {{- if $queue.retired -}}
      {{- include "usher.check.retired" (list $ $name) -}}
    {{- else if $queue.quota -}}
      {{- include "usher.check.quota" (dict "path" $path "quota" $queue.quota "flavors" $flavors "covered" $covered) -}}
    {{- else -}}
      {{- if $heir -}}
        {{- fail (printf "%s: is missing, and kueue.clusterQueues.%s already gets what is left; give one of them a quota" $path $heir) -}}
      {{- end -}}
      {{- $heir = $name -}}
    {{- end -}}
  {{- end -}}
  {{- range $flavor := rest $flavors -}}
    {{- $shared := include "usher.shared" (dict "root" $ "flavor" $flavor) | atoi -}}
    {{- if and $flavor.total (gt $shared (atoi ($flavor.total | default ""))) -}}
      {{- fail (printf "kueue.clusterQueues: the shares of %s add up to %d, but %s.quota is %s; lower a share" $flavor.key $shared $flavor.path $flavor.total) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.remote" -}}
  {{- $remote := .Values.kueue.remote -}}
  {{- if and $remote.quota (not $remote.workers) -}}
    {{- fail "kueue.remote.workers: is empty; kueue.remote.quota needs at least one worker" -}}
  {{- else if and $remote.workers (hasKey (.Values.kueue.clusterQueues | default dict) "remote") -}}
    {{- fail "kueue.clusterQueues.remote: kueue.remote makes the ClusterQueue of this name; rename yours" -}}
  {{- end -}}
  {{- $names := dict -}}
  {{- range $index, $worker := $remote.workers -}}
    {{- include "usher.check.unique" (dict "seen" $names "name" $worker.name "path" (printf "kueue.remote.workers[%d].name" $index)) -}}
  {{- end -}}
  {{- include "usher.check.quota" (dict
    "path" "kueue.remote.quota"
    "quota" $remote.quota
    "flavors" (include "usher.remoteFlavors" . | fromJsonArray)
    "covered" (include "usher.coveredWithAnyAccelerator" . | fromJsonArray)) -}}
{{- end -}}

{{/* Takes a path, a list or map, and what it holds. Kueue's limit on a flavor's labels and tolerations. */}}
{{- define "usher.check.perFlavor" -}}
  {{- $count := index . 1 | default list | len -}}
  {{- if gt $count 8 -}}
    {{- fail (printf "%s: gives a flavor %d %s, and Kueue allows 8; remove %d" (first .) $count (last .) (sub $count 8)) -}}
  {{- end -}}
{{- end -}}

{{/* Takes {flavors, covered}. Kueue's limits on a resource group. */}}
{{- define "usher.check.group" -}}
  {{- $flavors := len .flavors -}}
  {{- $resources := len .covered -}}
  {{- if gt $resources 64 -}}
    {{- fail (printf "kueue.extraResources: a ClusterQueue would cover %d resources, and Kueue allows 64; remove %d" $resources (sub $resources 64)) -}}
  {{- end -}}
  {{- $most := div 512 $resources | min 64 -}}
  {{- if gt $flavors $most -}}
    {{- fail (printf "policy.accelerators: a ClusterQueue would have %d flavors of %d resources, and Kueue allows 64 flavors and 512 flavor-resource pairs; keep at most %d pools, or fewer kueue.extraResources" $flavors $resources (sub $most 1)) -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.limits" -}}
  {{- range include "usher.flavors" . | fromJsonArray -}}
    {{- $path := .path | default "tas" -}}
    {{- $entry := regexReplaceAll "\\.pools\\[[0-9]+]$" $path "" -}}
    {{- include "usher.check.perFlavor" (list (print $path ".nodeLabels") .spec.nodeLabels "node labels") -}}
    {{- include "usher.check.perFlavor" (list (print $entry ".tolerations") .spec.tolerations "tolerations") -}}
  {{- end -}}
  {{- $isCharted := false -}}
  {{- range .Values.kueue.clusterQueues }}{{ $isCharted = or $isCharted .retired (not (.spec | default dict).resourceGroups) }}{{ end -}}
  {{- if $isCharted -}}
    {{- include "usher.check.group" (dict
      "flavors" (include "usher.localFlavors" . | fromJsonArray)
      "covered" (include "usher.coveredResources" . | fromJsonArray)) -}}
  {{- end -}}
  {{- $covered := include "usher.coveredWithAnyAccelerator" . | fromJsonArray -}}
  {{- if .Values.kueue.remote.workers -}}
    {{- include "usher.check.group" (dict "flavors" (include "usher.remoteFlavors" . | fromJsonArray) "covered" $covered) -}}
  {{- end -}}
  {{- if .Values.tas.levels -}}
    {{- include "usher.check.group" (dict "flavors" (list "tas") "covered" (append $covered "pods" | uniq)) -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.queues" -}}
  {{- include "usher.check.shares" . -}}
  {{- include "usher.check.remote" . -}}
  {{- $pools := list -}}
  {{- range include "usher.nodeFlavors" . | fromJsonArray }}{{ $pools = append $pools .key | compact }}{{ end -}}
  {{- range $key, $_ := .Values.kueue.flavorNames -}}
    {{- if not (has $key $pools) -}}
      {{- fail (printf "kueue.flavorNames.%s: the chart makes no flavor for a pool of this name; use one of: %s" $key (join ", " $pools | default "none")) -}}
    {{- end -}}
  {{- end -}}
  {{- $names := dict -}}
  {{- range include "usher.flavors" . | fromJsonArray -}}
    {{- include "usher.check.unique" (dict "seen" $names "name" .name "path" (.path | default "a flavor of the chart's own")) -}}
    {{- if and .spec.topologyName (not .spec.nodeLabels) -}}
      {{- fail (printf "%s.nodeLabels: is missing; with kueue.topologyLevels, Kueue needs a label to find the nodes by" .path) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.topology" -}}
  {{- $tas := .Values.tas -}}
  {{- range $path, $levels := dict "tas.levels" $tas.levels "kueue.topologyLevels" .Values.kueue.topologyLevels -}}
    {{- if and $levels (has "kubernetes.io/hostname" (initial $levels)) -}}
      {{- fail (printf "%s: kubernetes.io/hostname must come last; list the levels widest first" $path) -}}
    {{- end -}}
  {{- end -}}
  {{- if $tas.levels -}}
    {{- include "usher.check.tas" . -}}
  {{- else if or $tas.accelerator $tas.topology $tas.tolerations -}}
    {{- fail "tas.levels: is missing; list the nodes' topology labels, widest first" -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.tas" -}}
  {{- $tas := .Values.tas -}}
  {{- if not $tas.accelerator -}}
    {{- fail "tas.accelerator: is missing; give a label of the accelerator nodes, as key=value" -}}
  {{- end -}}
  {{- $kueue := .Values.kueue -}}
  {{- range $name, $value := dict "clusterQueues" $kueue.clusterQueues "topologyLevels" $kueue.topologyLevels "remote" $kueue.remote.workers -}}
    {{- if $value -}}
      {{- fail (printf "kueue.%s: cannot go with `tas`, which has no quotas; for both, use kueue.topologyLevels and not `tas`" $name) -}}
    {{- end -}}
  {{- end -}}
  {{- $spellings := list "" "none" -}}
  {{- range $tas.levels }}{{ $spellings = concat $spellings (list . (base .)) }}{{ end -}}
  {{- if not (has ($tas.topology | default "") $spellings) -}}
    {{- fail (printf "tas.topology: %q is not in tas.levels; use one of %s" $tas.topology (join ", " $tas.levels)) -}}
  {{- end -}}
  {{- if not (.Values.policy.defaults | default dict).topology -}}
    {{- $narrowest := without $tas.levels "kubernetes.io/hostname" | last | default "" -}}
    {{- include "usher.check.level" (list "tas.topology" ($tas.topology | default $narrowest)) -}}
  {{- end -}}
  {{- include "usher.check.tolerations" (list "tas.tolerations" $tas.tolerations) -}}
{{- end -}}
