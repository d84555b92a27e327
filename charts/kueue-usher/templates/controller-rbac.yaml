{{- with include "usher.controller" . }}
{{- $controller := fromJson . }}
{{- $name := include "usher.controllerName" $ }}
{{- $makesQueues := include "usher.nodeFlavors" $ | fromJsonArray }}
{{- $policy := include "usher.policyName" $ }}
{{- $failable := list "batch" "jobset.x-k8s.io" "kubeflow.org" "trainer.kubeflow.org" "ray.io" "sparkoperator.k8s.io" | toJson }}
{{ include "usher.account" (list $ $name "usher.controllerObject") }}
---
{{ include "usher.controllerObject" (list $ "rbac.authorization.k8s.io/v1" "ClusterRole" $name) }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, topologies, workloadpriorityclasses, workloads]
    verbs: [list, watch]
  # Pods show whether an admitted run runs, which groups are incomplete, and what holds devices outside the queues.
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  # They lead from a pod or an Event to its Deployment, LeaderWorkerSet, JobSet or CronJob.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # To try what would start these sooner.
  - apiGroups: [apps, leaderworkerset.x-k8s.io]
    resources: [statefulsets, leaderworkersets]
    verbs: [list]
  # To find suspended work that has no Workload.
  {{- range include "usher.knownKinds" $ | fromYaml }}{{ if .suspend }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .resource }}]
    verbs: [list, watch]
  {{- end }}{{ end }}
  # Others' say why pods do not start. It lists its own so as not to repeat them, and patches them to keep them alive.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  # Each namespace's places and starts. This role owns them, so that they go with it.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-usher-runs]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}]
    verbs: [get]
  # A TrainJob's pods are in its runtime.
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes, trainingruntimes]
    verbs: [get]
  {{- include "usher.inventoryRules" $ | nindent 2 }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $.Values.kueue.configMap | quote }}]
    verbs: [list, watch]
  {{- if $makesQueues }}
  # For those of the chart's that the values have dropped. Kueue's finalizers keep any that is in use.
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors, topologies]
    verbs: [delete]
  {{- end }}
  {{- if $controller.failTimedOutJobs }}
  - apiGroups: {{ $failable }}
    resources: [jobs/status, jobsets/status, jaxjobs/status, mpijobs/status, paddlejobs/status, pytorchjobs/status,
      tfjobs/status, xgboostjobs/status, trainjobs/status, rayjobs/status, sparkapplications/status]
    verbs: [get, patch]
  {{- end }}
---
{{ include "usher.controllerObject" (list $ "rbac.authorization.k8s.io/v1" "Role" $name) }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $policy }}, {{ $policy }}-last-good]
    verbs: [list, watch]
  {{- if $controller.failTimedOutJobs }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $policy }}-failing-since]
    verbs: [get]
  {{- end }}
  {{- if $makesQueues }}
  # It deletes no ClusterQueue during an upgrade.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  {{- end }}
{{- if $controller.failTimedOutJobs }}
---
# The controller fails only what passes its time limit after this was created.
{{ include "usher.controllerObject" (list $ "v1" "ConfigMap" (print $policy "-failing-since")) }}
{{- end }}
{{- $listed := dict "Topology" list "ResourceFlavor" list }}
{{- range include "usher.flavors" $ | fromJsonArray }}{{ $_ := append $listed.ResourceFlavor .name | set $listed "ResourceFlavor" }}{{ end }}
{{- if include "usher.topologyLevels" $ | fromJsonArray }}{{ $_ := include "usher.topologyName" $ | list | set $listed "Topology" }}{{ end }}
---
# RBAC can name neither labels nor fields, so this narrows the writes that the ClusterRole allows.
{{ include "usher.controllerObject" (list $ "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $name) }}
spec:
  matchConstraints:
    resourceRules:
      - {operations: [DELETE], apiGroups: [kueue.x-k8s.io], apiVersions: ["*"], resources: [clusterqueues, resourceflavors, topologies]}
      - {operations: [UPDATE], apiGroups: {{ $failable }}, apiVersions: ["*"], resources: ["*/status"]}
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [events, configmaps]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $name }}'
  variables:
    - {name: was, expression: dyn(oldObject)}
    - {name: now, expression: dyn(object)}
    - {name: kept, expression: "variables.was.?status.?conditions.orValue([])"}
    - {name: added, expression: "variables.now.?status.?conditions.orValue([]).filter(each, !(each in variables.kept))"}
    # The fields that an update changes, at the top and under metadata and status.
    - name: changed
      expression: >-
        [[variables.was, variables.now], [variables.was.metadata, variables.now.metadata],
          [variables.was.?status.orValue({}), variables.now.?status.orValue({})]].map(pair,
          (pair[0].map(key, key) + pair[1].map(key, key)).filter(key,
            !(key in ['metadata', 'status', 'managedFields']) && pair[0][?key] != pair[1][?key]))
  validations:
    # Argo CD may write its own name in the release's label, and adds no annotation of Helm's.
    - message: the controller may delete only what its release made and the values have retired or dropped
      reason: Forbidden
      expression: >-
        request.operation != 'DELETE'
        || variables.was.metadata.?labels[?'app.kubernetes.io/name'] == optional.of('kueue-usher')
          && [variables.was.metadata.?annotations.orValue({})].all(notes,
            notes[?'meta.helm.sh/release-name'].orValue('{{ $.Release.Name }}') == '{{ $.Release.Name }}'
            && (request.kind.kind == 'ClusterQueue' ? '{{ include "usher.key.retired" $ }}' in notes
              : !(request.name in {{ toJson $listed }}[request.kind.kind])))
    - message: the controller may only fail a suspended job that kueue-usher queued
      reason: Forbidden
      expression: >-
        request.?subResource.orValue('') != 'status'
        || variables.was.spec.?runPolicy.orValue(variables.was.spec).?suspend == optional.of(true)
          && variables.was.metadata.?labels[?'{{ include "usher.key.queue" $ }}'].hasValue()
          && variables.was.metadata.?annotations[?'{{ include "usher.key.decision" $ }}'].hasValue()
          && variables.changed.all(keys, keys.all(key, key in ['conditions', 'failed', 'startTime', 'completionTime',
            'terminalState', 'jobDeploymentStatus', 'reason', 'message', 'endTime', 'applicationState', 'terminationTime']))
          && variables.now.status.?terminalState.orValue('Failed') == 'Failed'
          && variables.kept.all(each, each in variables.now.status.conditions)
          && (request.kind.kind == 'RayJob' ? variables.now.status.jobDeploymentStatus == 'Failed'
            : request.kind.kind == 'SparkApplication' ? variables.now.status.applicationState.state == 'FAILED'
            : variables.added.exists(each, each.type == 'Failed'))
          && variables.added.all(each, each.type in ['FailureTarget', 'Failed'] && each.status == 'True')
    - message: the controller may only publish runs.json
      reason: Forbidden
      expression: >-
        request.kind.kind != 'ConfigMap'
        || variables.now.?data.orValue({}).all(key, key == 'runs.json')
          && !('binaryData' in variables.now) && !('finalizers' in variables.now.metadata)
    - message: the controller may only write Events of its own source, and renew them
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Event'
        || variables.now.?source.?component == optional.of('kueue-usher-controller')
          && (request.operation == 'CREATE'
            ? ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key, !(key in variables.now.metadata))
            : variables.changed.all(keys, keys.all(key, key in ['message', 'lastTimestamp', 'count'])))
---
{{ include "usher.controllerObject" (list $ "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" $name) }}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
{{- end }}
