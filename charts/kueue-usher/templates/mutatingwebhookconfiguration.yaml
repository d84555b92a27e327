{{- /* The replicas write the caBundle and the path. With neither here, an upgrade keeps those in the cluster. */ -}}
{{- $service := dict "namespace" .Release.Namespace "name" (include "usher.fullname" .) "port" (int .Values.webhook.port) -}}
{{- if include "usher.needsOpenPath" . }}{{ $_ := set $service "path" "/mutate" }}{{ end -}}
{{- $clientConfig := dict "service" $service -}}
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" (include "usher.webhookName" .)) }}
  annotations:
    # AKS would otherwise rewrite the namespaceSelector, and Helm's next upgrade would conflict with it.
    admissions.enforcer/disabled: "true"
    {{ include "usher.key.policyDigest" . }}: {{ include "usher.policyDigest" . | quote }}
    {{- with include "usher.layout" . }}{{ . | nindent 4 }}{{ end }}
    {{- if eq .Values.certificates.source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "usher.fullname" . }}
    {{- end }}
webhooks:
  {{- range $operation := list "create" "update" }}
  - name: {{ $operation }}.kueue-usher.io
    admissionReviewVersions: [v1]
    clientConfig: {{ toJson $clientConfig }}
    failurePolicy: {{ $.Values.webhook.failurePolicy }}
    timeoutSeconds: {{ int $.Values.webhook.timeoutSeconds }}
    sideEffects: NoneOnDryRun
    # Kueue changes the object after us, so IfNeeded would double every call.
    reinvocationPolicy: Never
    namespaceSelector: {{ include "usher.servedNamespaces" $ }}
    rules:
      {{- range include "usher.kinds" $ | fromJson }}
      - operations: [{{ upper $operation }}]
        apiGroups: [{{ quote .group }}]
        apiVersions: [{{ .version }}]
        resources: [{{ .resource }}]
        scope: Namespaced
      {{- end }}
      {{- if and (eq $operation "update") (include "usher.cel.isTrusted" $) }}
      {{- omit (include "usher.kinds" $ | fromJson) "StatefulSet" | include "usher.runningRules" | trim | nindent 6 }}
      {{- end }}
    matchConditions:
      {{- include (printf "usher.cel.%sConditions" $operation) $ | nindent 6 }}
  {{- end }}
  # What must go through while we are down: Kueue's admissions and evictions, and edits that only get a warning.
  - name: admit.kueue-usher.io
    admissionReviewVersions: [v1]
    clientConfig: {{ toJson $clientConfig }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    namespaceSelector: {{ include "usher.servedNamespaces" . }}
    rules:
      - {operations: [UPDATE], apiGroups: [kueue.x-k8s.io], apiVersions: ["*"], resources: [workloads/status], scope: Namespaced}
      {{- range omit (include "usher.kinds" . | fromJson) "DaemonSet" "ReplicaSet" }}
      - {operations: [UPDATE], apiGroups: [{{ quote .group }}], apiVersions: [{{ .version }}], resources: [{{ .resource }}], scope: Namespaced}
      {{- end }}
      {{- include "usher.kinds" . | fromJson | include "usher.runningRules" | trim | nindent 6 }}
    matchConditions:
      # The chart's plain flavor has no labels, so nothing could rule it out.
      - name: may-harm-a-run
        expression: |-
          request.kind.kind == 'Workload'
          ? !oldObject.?status.?admission.hasValue() && object.?status.?admission.?podSetAssignments.orValue([])
              .exists(each, each.?flavors.orValue({}).exists(name, each.flavors[name] != 'usher-cpu'))
            || [oldObject, object].map(side, side.?status.?conditions.orValue([]).exists(each,
              each.type == 'Evicted' && each.status == 'True' && each.reason == 'PodsReadyTimeout')) == [false, true]
          : {{ include "usher.cel.mayDisrupt" . | indent 12 | trim }}
            || {{ include "usher.cel.isResumedChild" . | indent 12 | trim }}
  # Stopped pods that their submitter will make again, to note how much of their time limit is left.
  - name: stop.kueue-usher.io
    admissionReviewVersions: [v1]
    clientConfig: {{ toJson $clientConfig }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    namespaceSelector: {{ include "usher.servedNamespaces" . }}
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/max-exec-time-seconds, operator: Exists}]
    rules:
      - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: will-come-back
        expression: >-
          oldObject.?status.?conditions.orValue([]).exists(each, each.type in ['TerminationTarget', 'DisruptionTarget'])
          && (oldObject.metadata.?annotations[?'skypilot-managed-job-id'].hasValue()
            || oldObject.metadata.?labels[?'node-id'].hasValue()
            || oldObject.metadata.?ownerReferences.orValue([]).exists(each, each.kind == 'TaskAction'))
  # The replicas' dry runs, which tell them whether the API server gets through.
  - name: probe.kueue-usher.io
    admissionReviewVersions: [v1]
    clientConfig: {{ toJson $clientConfig }}
    failurePolicy: Fail
    timeoutSeconds: {{ int .Values.webhook.timeoutSeconds }}
    sideEffects: None
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    rules:
      - {operations: [CREATE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], scope: Namespaced}
    matchConditions:
      - name: our-dry-run
        expression: >-
          request.dryRun && request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $service.name }}'

{{- /* Not empty while replicas of 0.2.0 may still run. They serve only /mutate. */}}
{{- define "usher.needsOpenPath" -}}
  {{- $live := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" (include "usher.webhookName" .) -}}
  {{- if toJson $live.webhooks | contains `"path":"/mutate"` -}}
    {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "usher.fullname" .) -}}
      {{- $isOld := dig "metadata" "labels" "app.kubernetes.io/version" "" . | regexMatch `^0\.[12]\.` -}}
      {{- if or $isOld (gt (int (dig "status" "replicas" 0 .)) (int (dig "status" "updatedReplicas" 0 .))) }}yes{{ end -}}
    {{- end -}}
  {{- end -}}
{{- end }}
