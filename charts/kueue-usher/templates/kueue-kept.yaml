{{- /*
Helm 3 cannot roll back to an object that exists and that the current revision lacks. So what the values have dropped
stays in the release, as it is, until it is deleted.
*/}}
{{- if hasPrefix "v3." .Capabilities.HelmVersion.Version }}
{{- $made := dict }}
{{- range list "clusterqueues" "flavors" "priorities" "remote" "tas" }}
  {{- range include (printf "%s/kueue-%s.yaml" $.Template.BasePath .) $ | splitList "\n---\n" }}
    {{- with fromYaml . }}{{ $_ := set $made (print .kind "/" .metadata.name) true }}{{ end }}
  {{- end }}
{{- end }}
{{- range $kind := list "AdmissionCheck" "ClusterQueue" "MultiKueueCluster" "MultiKueueConfig" "ResourceFlavor" "Topology" "WorkloadPriorityClass" }}
{{- range $name, $live := include "usher.live" (list $ $kind) | fromJson }}
{{- if not (or (hasKey $made (print $kind "/" $name)) $live.metadata.deletionTimestamp) }}
---
{{ include "usher.kueueObject" (list $ $kind $name (pick $live.metadata.annotations (include "usher.key.retired" $))) }}
{{ pick $live "spec" "value" | default (dict "spec" dict) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
