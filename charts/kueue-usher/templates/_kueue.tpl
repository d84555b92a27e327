{{- define "usher.kueueVersion" -}}
  {{- $served := .Capabilities.APIVersions -}}
  {{- $isOld := and ($served.Has "kueue.x-k8s.io/v1beta1") (not ($served.Has "kueue.x-k8s.io/v1beta2")) -}}
  {{- .Values.kueue.apiVersion | default (ternary "v1beta1" "v1beta2" $isOld) -}}
{{- end -}}

{{- define "usher.cohortField" -}}
  {{ eq (include "usher.kueueVersion" .) "v1beta1" | ternary "cohort" "cohortName" }}
{{- end -}}

{{/*
Takes the root, a kind, a name, and any maps of further annotations.
Running work depends on these objects, so they outlive the release.
*/}}
{{- define "usher.kueueObject" -}}
{{- $version := print "kueue.x-k8s.io/" (include "usher.kueueVersion" (first .)) -}}
{{ include "usher.object" (list (first .) $version (index . 1) (index . 2)) }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    {{- range slice . 3 }}{{ with . }}{{ toYaml . | nindent 4 }}{{ end }}{{ end }}
{{- end -}}
