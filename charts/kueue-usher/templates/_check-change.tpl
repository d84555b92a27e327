{{/*
Kueue counts running work by its flavor's name and its ClusterQueue. A change that loses either count gives a pool
out twice, so kueue-guard.yaml has the API server refuse it. Here is only what that policy cannot see.
chart/transition.py has all the rules for `kueue-usher plan`.
*/}}

{{/*
The annotations by which that policy knows what the values are about to make.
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
  {{- if $flavors -}}
    {{- $prefix := include "usher.key.prefix" . -}}
    {{- $cohorts := include "usher.cohorts" . | fromJson | include "usher.pairs" | replace ";" "," -}}
    {{- $notes := dict (print $prefix "queues") (join "," $queues) (print $prefix "cohorts") $cohorts (print $prefix "flavors") (join "," $flavors) -}}
    {{- if .Values.kueue.allowUnsafeChanges }}{{ $_ := set $notes (print $prefix "unguarded") "true" }}{{ end -}}
    {{- toYaml $notes -}}
  {{- end -}}
{{- end -}}

{{- define "usher.pairs" -}}
  {{- $pairs := list -}}
  {{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end -}}
  {{- join ";" $pairs -}}
{{- end -}}

{{- define "usher.check.change" -}}
  {{- if not .Values.kueue.allowUnsafeChanges -}}
    {{- include "usher.check.immutableFlavors" . -}}
    {{- include "usher.check.overfullPools" . -}}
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

{{/* The policy sees one queue at a time, so it cannot tell that several together hold more than a pool is to have. */}}
{{- define "usher.check.overfullPools" -}}
  {{- $queues := include "usher.liveQueues" . | fromJson -}}
  {{- $live := include "usher.live" (list . "ResourceFlavor") | fromJson -}}
  {{- $pools := include "usher.nodeFlavors" . | fromJsonArray -}}
  {{- range $pool := $pools -}}
    {{- $key := print .name "/" .resource -}}
    {{- $had := 0 }}{{ $held := 0 -}}
    {{- range $queues -}}
      {{- range .spec.resourceGroups }}{{ $had = get (include "usher.devices" .flavors | fromJson) $key | add $had }}{{ end -}}
      {{- $held = get (dig "status" "flavorsReservation" list . | include "usher.devices" | fromJson) $key | add $held -}}
    {{- end -}}
    {{- $size := include "usher.shares" (dict "root" $ "flavor" .) | fromJson | include "usher.size" | atoi -}}
    {{- $was := dig .name "spec" "nodeLabels" dict $live -}}
    {{- $_ := merge $pool (dict "was" $was "isOverfull" (and (hasKey $live .name) (gt $held $size))
      "isRelabelled" (not (deepEqual $was (.spec.nodeLabels | default dict))) "grows" (gt $size $had)) -}}
  {{- end -}}
  {{- range $pool := $pools }}{{ range empty $pool.isOverfull | ternary list $pools -}}
    {{- $labels := .spec.nodeLabels | default dict -}}
    {{- $isWithin := and (eq (.resource | default "") $pool.resource) (deepEqual $labels (mergeOverwrite dict $labels $pool.was)) -}}
    {{- if or $pool.isRelabelled (and $isWithin (ne .name $pool.name) (or .isRelabelled .grows)) -}}
      {{- fail (printf "these values take nodes away from flavor %s while work runs on it, so they could be given out twice. Lower the pool's quota first, and split it or change its labels once its work fits in that" $pool.name) -}}
    {{- end -}}
  {{- end }}{{ end -}}
{{- end -}}
