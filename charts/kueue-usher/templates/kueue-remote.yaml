{{- if .Values.kueue.remote.workers }}
{{- $name := include "usher.fullname" . }}
{{- $workers := .Values.kueue.remote.workers }}
{{- range $workers }}
{{- $source := dict "kubeConfig" (dict "locationType" "Secret" "location" .kubeconfigSecret) }}
---
{{ include "usher.kueueObject" (list $ "MultiKueueCluster" .name) }}
spec:
  {{- eq (include "usher.kueueVersion" $) "v1beta1" | ternary $source (dict "clusterSource" $source) | toYaml | nindent 2 }}
{{- end }}
---
{{ include "usher.kueueObject" (list . "MultiKueueConfig" $name) }}
spec:
  clusters:
    {{- range $workers }}
    - {{ quote .name }}
    {{- end }}
---
{{ include "usher.kueueObject" (list . "AdmissionCheck" $name) }}
spec:
  controllerName: {{ include "usher.key.multikueue" . }}
  parameters: {apiGroup: kueue.x-k8s.io, kind: MultiKueueConfig, name: {{ $name }}}
---
{{ include "usher.kueueObject" (list . "ClusterQueue" "remote") }}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: {{ $name }}
  {{- include "usher.resourceGroups" (dict
    "flavors" (include "usher.remoteFlavors" . | fromJsonArray)
    "covered" (include "usher.coveredWithAnyAccelerator" . | fromJsonArray)
    "quota" (.Values.kueue.remote.quota | default dict)) | nindent 2 }}
{{- end }}
