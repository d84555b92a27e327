{{/*
What earlier revisions of this release left in the cluster. Under `helm template`, and so under Argo CD, all of this
is empty, and the policy in kueue-guard.yaml refuses what is handled here.
*/}}

{{/* Takes the root and one of Kueue's kinds. The release's objects by name. */}}
{{- define "usher.live" -}}
  {{- $root := first . -}}
  {{- $version := print "kueue.x-k8s.io/" (include "usher.kueueVersion" $root) -}}
  {{- $found := dict -}}
  {{- if $root.Capabilities.APIVersions.Has (print $version "/" (last .)) -}}
    {{- range (lookup $version (last .) "" "").items -}}
      {{- $notes := .metadata.annotations | default dict -}}
      {{- $owner := list (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") -}}
      {{- if deepEqual $owner (list $root.Release.Namespace $root.Release.Name) -}}
        {{- $_ := set $found .metadata.name . -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $found -}}
{{- end -}}

{{/* By flavor, the taints that must stay. Up to Kueue 0.16, nothing in a flavor with a topology can change. */}}
{{- define "usher.frozenTaints" -}}
  {{- $taints := dict -}}
  {{- range $name, $live := include "usher.live" (list . "ResourceFlavor") | fromJson -}}
    {{- if and $live.spec $live.spec.topologyName $live.spec.nodeTaints }}{{ $_ := set $taints $name $live.spec.nodeTaints }}{{ end -}}
  {{- end -}}
  {{- $crd := and $taints (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "resourceflavors.kueue.x-k8s.io") -}}
  {{- ternary $taints dict (toJson $crd | contains "!has(oldSelf.topologyName) || self == oldSelf") | toJson -}}
{{- end -}}

{{/* The release's ClusterQueues for this cluster's own nodes, which leaves out that of MultiKueue. */}}
{{- define "usher.liveQueues" -}}
  {{- $queues := include "usher.live" (list . "ClusterQueue") | fromJson -}}
  {{- if contains "\"usher-remote\"" (dig "remote" "spec" "resourceGroups" list $queues | toJson) -}}
    {{- $_ := unset $queues "remote" -}}
  {{- end -}}
  {{- toJson $queues -}}
{{- end -}}

{{/* `kueue.clusterQueues`, and as retired those that have left it. If all have, their quota goes to nobody else. */}}
{{- define "usher.clusterQueues" -}}
  {{- $queues := deepCopy (.Values.kueue.clusterQueues | default dict) -}}
  {{- if $queues -}}
    {{- range $name, $live := include "usher.liveQueues" . | fromJson -}}
      {{- if not (or (hasKey $queues $name) $live.metadata.deletionTimestamp) -}}
        {{- $_ := set $queues $name (dict "retired" true) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $queues -}}
{{- end -}}

{{/* The cohort of each of those. A retired queue's work must go on counting in the cohort that gets its share. */}}
{{- define "usher.cohorts" -}}
  {{- $field := include "usher.cohortField" . -}}
  {{- $default := include "usher.fullname" . -}}
  {{- $live := include "usher.liveQueues" . | fromJson -}}
  {{- $active := list -}}
  {{- range .Values.kueue.clusterQueues -}}
    {{- if not .retired }}{{ $active = dig "spec" $field $default . | append $active | uniq }}{{ end -}}
  {{- end -}}
  {{- $cohorts := dict -}}
  {{- range $name, $queue := include "usher.clusterQueues" . | fromJson -}}
    {{- $cohort := $default -}}
    {{- if $queue.retired }}{{ $cohort = eq (len $active) 1 | ternary (first $active) (dig $name "spec" $field $default $live) }}{{ end -}}
    {{- $_ := dig "spec" $field $cohort $queue | default "" | set $cohorts $name -}}
  {{- end -}}
  {{- toJson $cohorts -}}
{{- end -}}

{{/* Takes the flavors of a ClusterQueue's spec or status. Its devices, by FLAVOR/RESOURCE. Kueue writes a thousand as 1k. */}}
{{- define "usher.devices" -}}
  {{- $amounts := dict -}}
  {{- range $flavor := . }}{{ range .resources }}{{ if contains "/" .name -}}
    {{- $amount := .nominalQuota | default .total | default 0 | include "usher.quantity" -}}
    {{- $_ := $amount | replace "k" "000" | replace "M" "000000" | replace "G" "000000000" | atoi | set $amounts (print $flavor.name "/" .name) -}}
  {{- end }}{{ end }}{{ end -}}
  {{- toJson $amounts -}}
{{- end -}}

{{/* Takes two ClusterQueues' specs. Whether the first has a larger share of any pool. No limit is no share. */}}
{{- define "usher.exceeds" -}}
  {{- $sides := list dict dict -}}
  {{- range $side, $spec := . }}{{ range .resourceGroups }}{{ $_ := include "usher.devices" .flavors | fromJson | merge (index $sides $side) }}{{ end }}{{ end -}}
  {{- range $key, $amount := first $sides -}}
    {{- if and (lt (int $amount) 1000000000) (get (last $sides) $key | int | gt (int $amount)) }}yes{{ end -}}
  {{- end -}}
{{- end -}}
