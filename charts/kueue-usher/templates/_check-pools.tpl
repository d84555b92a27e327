{{/* A busy pool must not lose nodes or quota that its running work still holds. */}}

{{- define "usher.check.busyPools" -}}
  {{- $queues := include "usher.liveQueues" . | fromJson -}}
  {{- $flavors := include "usher.live" (list . "ResourceFlavor") | fromJson -}}
  {{- $field := include "usher.cohortField" . -}}
  {{- $cohorts := dict "was" dict "now" (include "usher.cohorts" . | fromJson) -}}
  {{- range $name, $queue := $queues }}{{ $_ := dig "spec" $field "" $queue | set $cohorts.was $name }}{{ end -}}
  {{- $pools := list -}}
  {{- range include "usher.nodeFlavors" . | fromJsonArray -}}
    {{- $pool := include "usher.livePool" (list . $queues) | fromJson -}}
    {{- $_ := set $pool "isNew" (not (hasKey $flavors .name)) -}}
    {{- $_ := set $pool.was "labels" (dig .name "spec" "nodeLabels" dict $flavors) -}}
    {{- $shares := include "usher.shares" (dict "root" $ "flavor" .) | fromJson -}}
    {{- $_ := set $pool "now" (dict "labels" (.spec.nodeLabels | default dict) "shares" $shares) -}}
    {{- range list $pool.was $pool.now }}{{ $_ := include "usher.size" .shares | atoi | set . "size" }}{{ end -}}
    {{- $pools = append $pools $pool -}}
  {{- end -}}
  {{- range $pools -}}
    {{- if and .held (not .isNew) -}}
      {{- include "usher.check.nodesTaken" (list . $pools) -}}
      {{- include "usher.check.cohortLeft" (list . $cohorts) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Takes a flavor and the live queues. What each of them has and holds of its pool. */}}
{{- define "usher.livePool" -}}
  {{- $flavor := first . -}}
  {{- $resource := $flavor.resource | default "" -}}
  {{- $shares := dict -}}
  {{- $held := dict -}}
  {{- range $name, $queue := last . -}}
    {{- range dig "spec" "resourceGroups" list $queue }}{{ range .flavors }}{{ range eq .name $flavor.name | ternary .resources list -}}
      {{- if eq .name $resource }}{{ $_ := include "usher.count" .nominalQuota | atoi | set $shares $name }}{{ end -}}
    {{- end }}{{ end }}{{ end -}}
    {{- range dig "status" "flavorsReservation" list $queue }}{{ range eq .name $flavor.name | ternary .resources list -}}
      {{- if eq .name $resource }}{{ with include "usher.count" .total | atoi }}{{ $_ := set $held $name . }}{{ end }}{{ end -}}
    {{- end }}{{ end -}}
  {{- end -}}
  {{- dict "name" $flavor.name "key" $flavor.key "resource" $resource "held" $held "was" (dict "shares" $shares) | toJson -}}
{{- end -}}

{{/* Takes a number of devices, of which Kueue writes a thousand as 1k. */}}
{{- define "usher.count" -}}
  {{ include "usher.quantity" . | replace "k" "000" | replace "M" "000000" | replace "G" "000000000" }}
{{- end -}}

{{/* Takes a busy pool and all pools. */}}
{{- define "usher.check.nodesTaken" -}}
  {{- $pool := first . -}}
  {{- $isRelabelled := not (deepEqual $pool.was.labels $pool.now.labels) -}}
  {{- $loses := $isRelabelled -}}
  {{- $refusal := printf "these values take nodes away from flavor %s while work runs on it, so they could be given out twice" $pool.name -}}
  {{- range last . -}}
    {{- $gains := or .isNew (not (deepEqual .was.labels .now.labels)) (gt .now.size .was.size) -}}
    {{- $isWithin := deepEqual .now.labels (mergeOverwrite dict .now.labels $pool.was.labels) -}}
    {{- if and (ne .name $pool.name) (eq .resource $pool.resource) $gains $isWithin -}}
      {{- $loses = true -}}
      {{- if and $isRelabelled (deepEqual .now.labels $pool.was.labels) -}}
        {{- fail (printf "%s. Keep the flavor with those nodes, with kueue.flavorNames: {%s: %s}" $refusal .key $pool.name) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- if and $loses (lt $pool.now.size (include "usher.size" $pool.held | atoi | max $pool.was.size)) -}}
    {{- fail (printf "%s. Lower the pool's quota first, and split it or change its labels once its work fits in that" $refusal) -}}
  {{- end -}}
{{- end -}}

{{/* Takes a busy pool and the cohorts. What a queue holds beyond its share counts only in its own cohort. */}}
{{- define "usher.check.cohortLeft" -}}
  {{- $pool := first . -}}
  {{- $cohorts := last . -}}
  {{- range $name, $held := lt $pool.now.size 1000000000 | ternary $pool.held dict -}}
    {{- $outside := dict "was" 0 "now" 0 -}}
    {{- range $when, $of := $cohorts -}}
      {{- range $other, $share := (get $pool $when).shares -}}
        {{- if and (ne $other $name) (or (not (get $of $name)) (ne (get $of $other) (get $of $name))) -}}
          {{- $_ := get $outside $when | add $share | set $outside $when -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
    {{- $share := get $pool.now.shares $name | default 0 | int -}}
    {{- $moves := and $share (ne (get $cohorts.was $name) (get $cohorts.now $name)) -}}
    {{- if and (gt (int $held) $share) (or $moves (gt $outside.now $outside.was)) -}}
      {{- fail (printf "ClusterQueue %s holds more than its share of flavor %s, and these values put that quota in another cohort, where its work does not count. Set the shares first, and change cohorts or give another cohort more once it holds no more than its share" $name $pool.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
