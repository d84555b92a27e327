{{- /* A create keeps its seat on the API server while it is reviewed. At the submitters' level, our look-ups would wait for the very requests that wait for them. */ -}}
{{- with dig "priorityLevel" "workload-high" .Values.webhook }}
{{ include "usher.object" (list $ "flowcontrol.apiserver.k8s.io/v1" "FlowSchema" (include "usher.fullname" $)) }}
spec:
  priorityLevelConfiguration:
    name: {{ quote . }}
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByNamespace
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "usher.fullname" $ }}
            namespace: {{ $.Release.Namespace | quote }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
