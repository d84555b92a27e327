{{/*
Kueue counts running work by its flavor's name and its ClusterQueue. A change that loses either count gives a pool
out twice. Helm can often tell before it writes anything, and kueue-guard.yaml has the API server refuse the rest.
chart/transition.py has the same rules for `kueue-usher plan`.
*/}}

{{/*
The annotations by which that policy knows what the values are about to make. There are none if it is not to judge.
  queues    NAME or NAME=retired
  cohorts   QUEUE=COHORT
  flavors   NAME:LABELS:SIZE:RESOURCE:SHARES, where LABELS and SHARES are lists such as a=1;b=2
*/}}
{{- define "usher.layout" -}}
  {{- $queues := list -}}
  {{- range $name, $queue := include "usher.clusterQueues" . | fromJson -}}
    {{- $queues = append $queues (ternary $name (print $name "=retired") (not $queue.retired)) -}}
  {{- end -}}
  {{- $flavors := list -}}
  {{- range include "usher.nodeFlavors" . | fromJsonArray -}}
    {{- $shares := dict -}}
    {{- range $name, $share := include "usher.shares" (dict "root" $ "flavor" .) | fromJson }}{{ $_ := set $shares $name (int $share) }}{{ end -}}
    {{- $flavors = append $flavors (printf "%s:%s:%s:%s:%s" .name (include "usher.pairs" .spec.nodeLabels)
      (include "usher.size" $shares) (.resource | default "") (include "usher.pairs" $shares)) -}}
  {{- end -}}
  {{- if and $flavors (not .Values.kueue.allowUnsafeChanges) -}}
    {{- $prefix := include "usher.key.prefix" . -}}
    {{- $cohorts := include "usher.cohorts" . | fromJson | include "usher.pairs" | replace ";" "," -}}
    {{- dict (print $prefix "queues") (join "," $queues) (print $prefix "cohorts") $cohorts (print $prefix "flavors") (join "," $flavors) | toYaml -}}
  {{- end -}}
{{- end -}}

{{- define "usher.pairs" -}}
  {{- $pairs := list -}}
  {{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end -}}
  {{- join ";" $pairs -}}
{{- end -}}

{{- define "usher.check.change" -}}
  {{- if include "usher.layout" . -}}
    {{- include "usher.check.flavorsInUse" . -}}
    {{- include "usher.check.immutableFlavors" . -}}
    {{- include "usher.check.deletedQueues" . -}}
    {{- include "usher.check.busyPools" . -}}
  {{- end -}}
{{- end -}}

{{- define "usher.check.flavorsInUse" -}}
  {{- $flavors := include "usher.nodeFlavors" . | fromJsonArray -}}
  {{- $live := include "usher.live" (list . "ResourceFlavor") | fromJson -}}
  {{- $names := list -}}
  {{- $new := list -}}
  {{- range $flavors -}}
    {{- $names = append $names .name -}}
    {{- if not (hasKey $live .name) }}{{ $new = append $new .key | compact }}{{ end -}}
  {{- end -}}
  {{- range $name, $queue := include "usher.liveQueues" . | fromJson -}}
    {{- range $flavor := dig "status" "flavorsReservation" list $queue -}}
      {{- range .resources -}}
        {{- if and (ne (toString .total) "0") (hasPrefix "usher-" $flavor.name) (not (has $flavor.name $names)) -}}
          {{- $pool := ternary (first $new) "POOL" (eq (len $new) 1) -}}
          {{- fail (printf "ClusterQueue %s has running work on flavor %s, which these values drop, so that work would no longer count. If the pool stays, keep its flavor with kueue.flavorNames: {%s: %s}. If it goes, set its quota to 0 and remove it once that work has ended" $name $flavor.name $pool $flavor.name) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Takes a flavor's spec. What cannot change once it has a topology. */}}
{{- define "usher.immutable" -}}
  {{- list .topologyName .nodeLabels | toJson -}}
  {{- range .tolerations }}{{ list .key .operator .value .effect | compact | toJson }}{{ end -}}
{{- end -}}

{{/* Kueue would refuse this too, but only once Helm has written the rest. */}}
{{- define "usher.check.immutableFlavors" -}}
  {{- $live := include "usher.live" (list . "ResourceFlavor") | fromJson -}}
  {{- range include "usher.nodeFlavors" . | fromJsonArray -}}
    {{- $was := dig .name "spec" dict $live -}}
    {{- if and $was.topologyName (ne (include "usher.immutable" $was) (include "usher.immutable" .spec)) -}}
      {{- fail (printf "kueue.flavorNames.%s: flavor %s has a topology, so Kueue lets nothing in it change. Delete it and upgrade again, which stops no running work: kubectl delete resourceflavor %s --wait=false; kubectl patch resourceflavor %s --type=merge -p '{\"metadata\":{\"finalizers\":null}}'" .key .name .name .name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Kueue ignores changes to a ClusterQueue that is being deleted, so it is too late to retire one. */}}
{{- define "usher.check.deletedQueues" -}}
  {{- range $name, $live := include "usher.liveQueues" . | fromJson -}}
    {{- $lends := not (hasKey $live.metadata.annotations (include "usher.key.retired" $)) -}}
    {{- $stays := not (dig $name (dict "retired" true) ($.Values.kueue.clusterQueues | default dict)).retired -}}
    {{- if and $.Values.kueue.clusterQueues $live.metadata.deletionTimestamp $lends (not $stays) -}}
      {{- fail (printf "ClusterQueue %s is being deleted, and lends its quota until its running work has ended. Keep it in kueue.clusterQueues until it is gone" $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
