{{/* A ClusterQueue's quota. */}}

{{/* Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "usher.quantity" -}}
  {{ toJson . | trimAll "\"" }}
{{- end -}}

{{/* Takes an amount. As the API server stores it, such as 2k for 2000 and 2Ti for 2048Gi: Argo CD sees any other as drift. */}}
{{- define "usher.stored" -}}
  {{- $text := include "usher.quantity" . -}}
  {{- $number := regexFind "^[0-9.]+([eE][-+]?[0-9]+)?" $text -}}
  {{- $suffix := trimPrefix $number $text -}}
  {{- $base := hasSuffix "i" $suffix | ternary 1024 1000 -}}
  {{- $units := eq $base 1024 | ternary "m,,Ki,Mi,Gi,Ti,Pi,Ei" "m,,k,M,G,T,P,E" | splitList "," -}}
  {{- $at := -1 -}}
  {{- range $index, $unit := $units }}{{ if eq $unit $suffix }}{{ $at = $index }}{{ end }}{{ end -}}
  {{- if or (not $number) (lt $at 0) }}{{ fail (printf "%s is not a quantity; write one such as 8, 500m or 16Gi" $text) }}{{ end -}}
  {{- $amount := float64 $number -}}
  {{- range $units -}}
    {{- $larger := divf $amount (ternary $base 1000 (gt $at 0)) -}}
    {{- if and $at (ne $amount (floor $amount)) -}}
      {{- $amount = eq $at 1 | ternary 1000 $base | mulf $amount -}}
      {{- $at = sub $at 1 -}}
    {{- else if and $amount (lt $at 7) (eq $larger (floor $larger)) -}}
      {{- $amount = $larger -}}
      {{- $at = add1 $at -}}
    {{- end -}}
  {{- end -}}
  {{- ceil $amount | printf "%.0f" }}{{ if $amount }}{{ index $units $at }}{{ end -}}
{{- end -}}

{{/* Kueue never admits a request for a resource that the queue does not cover. */}}
{{- define "usher.coveredResources" -}}
  {{- $covered := include "usher.baseResources" . | fromJsonArray -}}
  {{- range .Values.policy.accelerators }}{{ $covered = append $covered (include "usher.resourceOf" .) }}{{ end -}}
  {{- concat $covered (.Values.kueue.extraResources | default list) | uniq | toJson -}}
{{- end -}}

{{/* For the queues whose accelerators need no entry in the policy: those of MultiKueue and of `tas`. */}}
{{- define "usher.coveredWithAnyAccelerator" -}}
  {{- concat (include "usher.coveredResources" . | fromJsonArray) (include "usher.acceleratorResources" . | fromJsonArray)
    | uniq | toJson -}}
{{- end -}}

{{/* Takes a resource. More than any cluster has, and far from overflowing Kueue's sums. */}}
{{- define "usher.unbounded" -}}
  {{ regexMatch "^(memory|ephemeral-storage|hugepages-.*)$" . | ternary "1E" "1G" }}
{{- end -}}

{{/* Takes {root, flavor}. The sum of the shares that ClusterQueues have of its pool. */}}
{{- define "usher.shared" -}}
  {{- $sum := 0 -}}
  {{- range .root.Values.kueue.clusterQueues -}}
    {{- if not .retired -}}
      {{- $sum = get (.quota | default dict) $.flavor.key | include "usher.quantity" | atoi | add $sum -}}
    {{- end -}}
  {{- end -}}
  {{- $sum -}}
{{- end -}}

{{/*
Takes {root, flavor, queue}. The queue's share of that pool, or nothing for no limit.
A retired queue has none, so all that its work holds counts against the other queues.
*/}}
{{- define "usher.share" -}}
  {{- if .queue.retired }}0
  {{- else if hasKey (.queue.quota | default dict) .flavor.key }}{{ get .queue.quota .flavor.key | include "usher.quantity" }}
  {{- else if and .flavor.total .queue.quota }}0
  {{- else if .flavor.total }}{{ include "usher.shared" . | atoi | sub (atoi .flavor.total) }}
  {{- end -}}
{{- end -}}

{{/* Takes {root, queue}. Its `quota`, with an amount for each pool in which it has a limit. */}}
{{- define "usher.localQuota" -}}
  {{- $quota := ternary .queue.quota dict (not .queue.retired) | default dict | deepCopy -}}
  {{- range $flavor := include "usher.localFlavors" .root | fromJsonArray | rest -}}
    {{- with include "usher.share" (dict "root" $.root "flavor" $flavor "queue" $.queue) }}{{ $_ := set $quota $flavor.key . }}{{ end -}}
  {{- end -}}
  {{- toJson $quota -}}
{{- end -}}

{{/* Takes {root, flavor}. The shares of its pool that are not 0, by ClusterQueue. No limit counts as 1G. */}}
{{- define "usher.shares" -}}
  {{- $shares := dict -}}
  {{- range $name, $queue := .flavor.resource | empty | ternary dict .root.Values.kueue.clusterQueues -}}
    {{- $share := include "usher.share" (dict "root" $.root "flavor" $.flavor "queue" $queue) | default "1000000000" -}}
    {{- with atoi $share }}{{ $_ := set $shares $name . }}{{ end -}}
  {{- end -}}
  {{- toJson $shares -}}
{{- end -}}

{{/* Takes such shares. The size of the pool as Kueue sees it. */}}
{{- define "usher.size" -}}
  {{- $sum := 0 -}}
  {{- range . }}{{ $sum = add $sum . }}{{ end -}}
  {{- min $sum 1000000000 -}}
{{- end -}}

{{/*
Takes {flavors, covered, quota, inCohort, borrowing}. There is one group, so that a pod takes everything from one flavor.
A resource's name in `quota` limits the plain flavor, and an accelerator's or a pool's name its own.
What has no limit is not lent, or no neighbour's limit would ever bind. Outside a cohort, Kueue takes neither limit.
*/}}
{{- define "usher.resourceGroups" -}}
{{- $exclusive := list -}}
{{- range .flavors }}{{ $exclusive = append $exclusive .resource }}{{ end -}}
resourceGroups:
  - coveredResources: {{ toJson .covered }}
    flavors:
      {{- range $flavor := .flavors }}
      - name: {{ $flavor.name }}
        resources:
          {{- range $resource := $.covered }}
          {{- $isOwn := eq $resource ($flavor.resource | default "") }}
          {{- $key := ternary $flavor.key $resource $isOwn }}
          - name: {{ quote $resource }}
            {{- if and (not $isOwn) (has $resource $exclusive) }}
            nominalQuota: "0"
            {{- else if and (or $isOwn (not $flavor.resource)) (hasKey $.quota $key) }}
            nominalQuota: {{ get $.quota $key | include "usher.stored" | quote }}
            {{- if and $.inCohort (hasKey ($.borrowing | default dict) $key) }}
            borrowingLimit: {{ get $.borrowing $key | include "usher.stored" | quote }}
            {{- end }}
            {{- else }}
            nominalQuota: {{ include "usher.unbounded" $resource | quote }}
            {{- if $.inCohort }}
            lendingLimit: "0"
            {{- end }}
            {{- end }}
          {{- end }}
      {{- end }}
{{- end -}}
