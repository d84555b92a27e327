{{/*
The ResourceFlavors, as JSON lists in the order in which Kueue is to try them. An entry has:
  name, spec   the object's
  resource     the accelerator resource that it alone gives. A plain flavor has none
  key          its name in a ClusterQueue's `quota`, and in `kueue.flavorNames`
  total, path  how many there are, if the values say, and where they say it
*/}}

{{/* Takes a name and a spec. A Topology and its flavors are immutable, so new content needs a new name. */}}
{{- define "usher.hashedName" -}}
  {{ first . }}-{{ last . | toJson | sha256sum | trunc 8 }}
{{- end -}}

{{- define "usher.topologyLevels" -}}
  {{ .Values.tas.levels | default .Values.kueue.topologyLevels | default list | toJson }}
{{- end -}}

{{- define "usher.topologyName" -}}
  {{- with include "usher.topologyLevels" . | fromJsonArray -}}
    {{ include "usher.hashedName" (list "usher" .) }}
  {{- end -}}
{{- end -}}

{{- define "usher.flavorName" -}}
  usher-{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" }}
{{- end -}}

{{/*
Takes an accelerator and its flavor's spec. The first release gave flavors this taint, and hashed it with the rest. It
stays in the hash, because a flavor with a new name would give its quota out a second time.
*/}}
{{- define "usher.taintedSpec" -}}
  {{- $taint := dict "key" (include "usher.key.accelerator" .) "value" (first .) "effect" "NoSchedule" -}}
  {{- merge (dict "nodeTaints" (list $taint)) (last .) | toJson -}}
{{- end -}}

{{- define "usher.resourceOf" -}}
  {{ .resource | default (include "usher.key.defaultResource" .) }}
{{- end -}}

{{- define "usher.localFlavors" -}}
  {{- $flavors := list (dict "name" "usher-cpu" "spec" dict) -}}
  {{- range $accelerator, $entry := .Values.policy.accelerators -}}
    {{- range $index, $pool := $entry.pools | default (list (pick $entry "quota")) -}}
      {{- $key := list $accelerator $pool.name | compact | join "/" -}}
      {{- $name := include "usher.flavorName" $key -}}
      {{- $spec := dict -}}
      {{- with mergeOverwrite dict ($entry.nodeLabels | default dict) ($pool.nodeLabels | default dict) -}}
        {{- $_ := set $spec "nodeLabels" . -}}
      {{- end -}}
      {{- with $entry.tolerations }}{{ $_ := set $spec "tolerations" . }}{{ end -}}
      {{- /* Kueue does not count claimed devices when it picks nodes, so it would overfill one. */ -}}
      {{- with and (not $entry.autoscales) (not $entry.deviceClass) (include "usher.topologyName" $) -}}
        {{- $hashed := include "usher.taintedSpec" (list $accelerator (set $spec "topologyName" .)) | fromJson -}}
        {{- $name = include "usher.hashedName" (list $name $hashed) -}}
      {{- end -}}
      {{- $name = get ($.Values.kueue.flavorNames | default dict) $key | default $name -}}
      {{- if $.Values.kueue.flavorTaints }}{{ $spec = include "usher.taintedSpec" (list $accelerator $spec) | fromJson }}{{ end -}}
      {{- $path := printf "policy.accelerators.%s" $accelerator -}}
      {{- if $pool.name }}{{ $path = printf "%s.pools[%d]" $path $index }}{{ end -}}
      {{- $flavor := dict "name" $name "spec" $spec "key" $key "path" $path "resource" (include "usher.resourceOf" $entry) -}}
      {{- if not (kindIs "invalid" $pool.quota) }}{{ $_ := set $flavor "total" (include "usher.quantity" $pool.quota) }}{{ end -}}
      {{- $flavors = append $flavors $flavor -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $flavors -}}
{{- end -}}

{{/*
One is enough unless the quota is by accelerator. Then each needs a label by which it can be ruled out. A worker
gets its copy of a workload before Kueue adds a flavor's labels, so they need not be those of any node.
*/}}
{{- define "usher.remoteFlavors" -}}
  {{- $flavors := list (dict "name" "usher-remote" "spec" dict) -}}
  {{- $accelerators := .Values.policy.accelerators | default dict -}}
  {{- $byAccelerator := false -}}
  {{- range $key, $_ := .Values.kueue.remote.quota -}}
    {{- $byAccelerator = or $byAccelerator (hasKey $accelerators $key) -}}
  {{- end -}}
  {{- range $accelerator, $entry := ternary $accelerators dict $byAccelerator -}}
    {{- $flavors = append $flavors (dict
      "name" (include "usher.flavorName" (print "remote/" $accelerator))
      "spec" (dict "nodeLabels" ($entry.nodeLabels | default (dict (include "usher.key.accelerator" $) $accelerator)))
      "key" $accelerator
      "path" (print "policy.accelerators." $accelerator)
      "resource" (include "usher.resourceOf" $entry)) -}}
  {{- end -}}
  {{- toJson $flavors -}}
{{- end -}}

{{- define "usher.tasFlavors" -}}
  {{- $label := splitList "=" .Values.tas.accelerator -}}
  {{- $tolerations := list -}}
  {{- range include "usher.acceleratorResources" . | fromJsonArray -}}
    {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") -}}
  {{- end -}}
  {{- $tolerations = append $tolerations (dict "key" "sku" "operator" "Equal" "value" "gpu") -}}
  {{- $spec := dict
    "nodeLabels" (dict (first $label) (last $label))
    "tolerations" (concat $tolerations (.Values.tas.tolerations | default list))
    "topologyName" (include "usher.topologyName" .) -}}
  {{- $name := (.Values.kueue.flavorNames | default dict).tas | default (include "usher.hashedName" (list "usher-tas" $spec)) -}}
  {{- dict "name" $name "spec" $spec "key" "tas" | list | toJson -}}
{{- end -}}

{{/* Those for this cluster's own nodes. */}}
{{- define "usher.nodeFlavors" -}}
  {{- if .Values.tas.levels }}{{ include "usher.tasFlavors" . }}
  {{- else if .Values.kueue.clusterQueues }}{{ include "usher.localFlavors" . }}
  {{- else }}[]{{ end -}}
{{- end -}}

{{/* All that this release makes. */}}
{{- define "usher.flavors" -}}
  {{- $flavors := include "usher.nodeFlavors" . | fromJsonArray -}}
  {{- if .Values.kueue.remote.workers -}}
    {{- $flavors = concat $flavors (include "usher.remoteFlavors" . | fromJsonArray) -}}
  {{- end -}}
  {{- toJson $flavors -}}
{{- end -}}
