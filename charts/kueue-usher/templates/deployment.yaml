{{- define "usher.webhookPod" -}}
{{- $values := .Values -}}
{{- $labels := include "usher.selectorLabels" . | fromYaml -}}
{{- /* Counting only one revision's pods keeps a rollout from putting the new ones together. */ -}}
{{- $peers := dict "labelSelector" (dict "matchLabels" $labels) "matchLabelKeys" (list "pod-template-hash") -}}
labels: {{ toJson $labels }}
pod:
  serviceAccountName: {{ include "usher.fullname" . }}
  terminationGracePeriodSeconds: {{ add (int $values.drainSeconds) 25 }}
  {{- if $values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  {{- if $values.topologySpreadConstraints }}
  topologySpreadConstraints: {{ toJson $values.topologySpreadConstraints }}
  affinity: {{ toJson $values.affinity }}
  {{- else }}
  {{- /*
  Both are preferences, since a requirement would preempt users' work while another node had room. Zones are not a
  second constraint: the scheduler would then ignore both on a node that has no zone label.
  */}}
  {{- $nodes := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" }}
  {{- $zones := dict "weight" 100 "podAffinityTerm" (merge (dict "topologyKey" "topology.kubernetes.io/zone") $peers) }}
  {{- $apart := dict "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $zones)) }}
  topologySpreadConstraints: [{{ merge $nodes $peers | toJson }}]
  affinity: {{ merge (deepCopy ($values.affinity | default dict)) $apart | toJson }}
  {{- end }}
container:
  name: usher
  ports: [webhook, metrics]
  readinessTimeout: 3
  resources: {{ toJson $values.resources }}
  args:
    - serve
    - --port={{ int $values.webhook.port }}
    - --service={{ include "usher.fullname" . }}
    - --webhook-configuration={{ include "usher.webhookName" . }}
    - --failure-policy={{ $values.webhook.failurePolicy }}
    - --cert-source={{ $values.certificates.source }}
    - --cert-secret={{ include "usher.secretName" . }}
    {{- if eq $values.certificates.source "self" }}
    - {{ printf "--cert-lifetime=%s" $values.certificates.lifetime | quote }}
    - {{ printf "--ca-lifetime=%s" $values.certificates.caLifetime | quote }}
    {{- end }}
    {{- with $values.webhook.clientCA }}
    - {{ printf "--client-ca=%s" . | toJson }}
    {{- end }}
    {{- with $values.webhook.clientNames }}
    - {{ join "," . | printf "--client-names=%s" | toJson }}
    {{- end }}
    - --drain-seconds={{ int $values.drainSeconds }}
{{- end -}}

{{ include "usher.object" (list . "apps/v1" "Deployment" (include "usher.fullname" .)) }}
spec:
  replicas: {{ int .Values.replicaCount }}
  # The Service routes to a replica only once kube-proxy has heard that it is ready, so the rollout waits for that.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      # A replica holds its node's ports, and there may be no node to spare.
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
  {{- include "usher.pods" (list . "usher.webhookPod") | nindent 2 }}
