{{- /* What the schema cannot say. Helm renders this file first, since its name sorts last. */ -}}
{{- range $section := list "policy" "kueue" "kueue.remote" "tas" "webhook" "certificates" "metrics"
  "metrics.serviceMonitor" "metrics.prometheusRule" "metrics.dashboard" "networkPolicy" "image" "podDisruptionBudget" -}}
  {{- $value := $.Values -}}
  {{- range splitList "." $section }}{{ $value = get $value . }}{{ end -}}
  {{- if not (kindIs "map" $value) -}}
    {{- fail (printf "%s: is empty; fill it in, or leave it out" $section) -}}
  {{- end -}}
{{- end -}}
{{- range list "policy" "accelerators" "server" "topology" "queues" "limits" "change" -}}
  {{- include (print "usher.check." .) $ -}}
{{- end -}}
