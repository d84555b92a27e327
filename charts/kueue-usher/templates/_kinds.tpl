{{/*
The kinds that can be reviewed, and where each has its pod templates under `spec`:
  template   the path to one
  roles      the path to a map of objects that each have a `template`
  list       the path to a list whose items have a name at `key` and a template at `template`
*/}}
{{- define "usher.knownKinds" -}}
Pod: {group: "", versions: [v1], resource: pods}
Job:
  group: batch
  versions: [v1]
  resource: jobs
  suspend: suspend
  templates: [{template: template}]
JobSet:
  group: jobset.x-k8s.io
  versions: [v1alpha2]
  resource: jobsets
  suspend: suspend
  templates: [{list: replicatedJobs, key: name, template: template.spec.template}]
LeaderWorkerSet:
  group: leaderworkerset.x-k8s.io
  versions: [v1]
  resource: leaderworkersets
  templates: [{template: leaderWorkerTemplate.leaderTemplate}, {template: leaderWorkerTemplate.workerTemplate}]
PyTorchJob:
  group: kubeflow.org
  versions: [v1]
  resource: pytorchjobs
  suspend: runPolicy.suspend
  templates: [{roles: pytorchReplicaSpecs}]
TFJob:
  group: kubeflow.org
  versions: [v1]
  resource: tfjobs
  suspend: runPolicy.suspend
  templates: [{roles: tfReplicaSpecs}]
MPIJob:
  group: kubeflow.org
  versions: [v2beta1]
  resource: mpijobs
  suspend: runPolicy.suspend
  templates: [{roles: mpiReplicaSpecs}]
RayJob:
  group: ray.io
  versions: [v1]
  resource: rayjobs
  suspend: suspend
  templates:
    - {template: rayClusterSpec.headGroupSpec.template}
    - {list: rayClusterSpec.workerGroupSpecs, key: groupName, template: template}
RayCluster:
  group: ray.io
  versions: [v1]
  resource: rayclusters
  suspend: suspend
  templates:
    - {template: headGroupSpec.template}
    - {list: workerGroupSpecs, key: groupName, template: template}
{{- end -}}

{{/* Those that this release reviews. */}}
{{- define "usher.kinds" -}}
  {{- $known := include "usher.knownKinds" . | fromYaml -}}
  {{- $default := ternary (keys $known) (list "LeaderWorkerSet") (empty .Values.tas.levels) -}}
  {{- $kinds := dict -}}
  {{- range .Values.webhook.kinds | default $default -}}
    {{- $_ := set $kinds . (get $known .) -}}
  {{- end -}}
  {{- toYaml $kinds -}}
{{- end -}}

{{/* The owners whose children are never queued on their own: what Kueue integrates, and DaemonSets. */}}
{{- define "usher.parentKinds" -}}
- apps/DaemonSet
- batch/Job
- jobset.x-k8s.io/JobSet
- kubeflow.org/JAXJob
- kubeflow.org/MPIJob
- kubeflow.org/PaddleJob
- kubeflow.org/PyTorchJob
- kubeflow.org/TFJob
- kubeflow.org/XGBoostJob
- leaderworkerset.x-k8s.io/LeaderWorkerSet
- ray.io/RayCluster
- ray.io/RayJob
- ray.io/RayService
- sparkoperator.k8s.io/SparkApplication
- trainer.kubeflow.org/TrainJob
- workload.codeflare.dev/AppWrapper
{{- end -}}
