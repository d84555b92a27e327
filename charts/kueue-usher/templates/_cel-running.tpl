{{/*
CEL for what people do to queued work. The entry that fails open gets all of it, for a warning. Where opting out is
forbidden, the one that fails closed also gets what could take work past its quota.
*/}}

{{/* Takes kinds, and gives an entry's rules for them besides those for plain updates. */}}
{{- define "usher.runningRules" -}}
{{- range omit . "Pod" "Deployment" "DaemonSet" "ReplicaSet" }}
- {operations: [DELETE], apiGroups: [{{ .group }}], apiVersions: [{{ .version }}], resources: [{{ .resource }}], scope: Namespaced}
{{- end }}
{{- if .Pod }}
- {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize], scope: Namespaced}
{{- end }}
{{- if .StatefulSet }}
- {operations: [UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [statefulsets/scale], scope: Namespaced}
{{- end }}
{{- end -}}

{{- define "usher.cel.isPerson" -}}
  {{- $controllers := printf "system:serviceaccount:%s:*" .Values.kueue.namespace | append .Values.policy.trustedUsers -}}
  !request.userInfo.?username.orValue('').matches({{ include "usher.cel.patterns" $controllers }})
{{- end -}}

{{- define "usher.cel.isUnfinishedWork" -}}
(oldObject.metadata.?labels[?'{{ include "usher.key.queue" . }}'].hasValue()
  || [dyn(oldObject.metadata), dyn(oldObject.?spec.?template.?metadata.orValue({}))]
    .exists(meta, meta.?labels[?'{{ include "usher.key.podset" . }}'].hasValue()))
&& !has(oldObject.metadata.deletionTimestamp)
&& !(oldObject.?status.?phase.orValue('') in {{ include "usher.ends" . }})
&& !(oldObject.?status.?jobDeploymentStatus.orValue('') in {{ include "usher.ends" . }})
&& !{{ include "usher.cel.each" (list "oldObject.?status.?conditions" "list") }}.exists(each,
  each.?status == optional.of('True') && each.?type.orValue('') in {{ include "usher.ends" . }})
{{- end -}}

{{/* With no options, it is up to the finalizers. With none of those either, only a Job's pods are orphaned. */}}
{{- define "usher.cel.orphansPods" -}}
(request.kind.kind == 'Job' ? oldObject.?status.?active.orValue(0) > 0
  : oldObject.?spec.?replicas != optional.of(0)
    && oldObject.?spec.?suspend != optional.of(true) && oldObject.?spec.?runPolicy.?suspend != optional.of(true))
&& (request.?options.?orphanDependents.hasValue() ? request.options.orphanDependents == true
  : request.?options.?propagationPolicy.hasValue() ? request.options.propagationPolicy == 'Orphan'
  : [oldObject.metadata.?finalizers.orValue([])].exists(finalizers,
    'orphan' in finalizers || request.kind.kind == 'Job' && !('foregroundDeletion' in finalizers)))
{{- end -}}

{{- define "usher.cel.podWasDetached" -}}
{{ include "usher.bindingLabels" . }}.exists(key, oldObject.metadata.?labels[?key].hasValue()
  && oldObject.metadata.labels[?key] != object.?metadata.?labels[?key])
|| has(oldObject.metadata.ownerReferences) && !oldObject.metadata.?labels[?'kueue.x-k8s.io/managed'].hasValue()
  && oldObject.metadata.?ownerReferences != object.?metadata.?ownerReferences
{{- end -}}

{{/*
A Scale has none of its StatefulSet's labels, and an autoscaler's does the same harm as a person's. Ray's autoscaler
changes the replicas of an elastic cluster.
*/}}
{{- define "usher.cel.mayDisrupt" -}}
(
  request.kind.kind == 'Scale' ? [[oldObject, object].map(each, each.?spec.?replicas.orValue(0))]
    .exists(sides, sides[1] != 0 && sides[1] != sides[0] && sides != [0, 1])
  : {{ include "usher.cel.isPerson" . }} && {{ include "usher.cel.isUnfinishedWork" . | indent 2 | trim }} && (
    request.operation == 'DELETE' ? {{ include "usher.cel.orphansPods" . | indent 4 | trim }}
    : request.kind.kind == 'Pod' ? {{ include "usher.cel.podWasDetached" . | indent 4 | trim }}
      || ['containers', 'initContainers', 'resources'].exists(field, oldObject.spec[?field] != object.?spec[?field])
      || {{ include "usher.cel.podWasUngated" . | indent 6 | trim }}
    : oldObject.?spec != object.?spec && !(request.kind.group == 'ray.io'
      && oldObject.metadata.?annotations[?'kueue.x-k8s.io/elastic-job'].hasValue()
      && {{ include "usher.cel.suspensions" . | indent 6 | trim }} == [false, false])))
{{- end -}}

{{- define "usher.cel.mayOverrun" -}}
{{ include "usher.cel.isPerson" . }} && {{ include "usher.cel.isUnfinishedWork" . }} && (
  request.operation == 'DELETE' ? {{ include "usher.cel.orphansPods" . | indent 2 | trim }}
  : request.kind.kind == 'Pod' ? request.?subResource == optional.of('resize')
      && (!('kueue.x-k8s.io/managed' in oldObject.metadata.labels)
        || 'kueue.x-k8s.io/pod-group-total-count' in oldObject.metadata.?annotations.orValue({}))
    || {{ include "usher.cel.podWasDetached" . | indent 4 | trim }}
  : {{ include "usher.cel.suspensions" . | indent 2 | trim }} == [true, false]
    || request.kind.kind == 'Job' && has(oldObject.metadata.ownerReferences)
      && !oldObject.metadata.?labels[?'{{ include "usher.key.queue" . }}'].hasValue()
      && oldObject.spec.parallelism < object.?spec.?parallelism.orValue(0)
    || request.kind.kind in ['LeaderWorkerSet', 'StatefulSet'] && (
      oldObject.?spec.?leaderWorkerTemplate.?size.orValue(1) != object.?spec.?leaderWorkerTemplate.?size.orValue(1)
      || ({{ include "usher.cel.templates" . | indent 6 | trim }}).exists(pair,
        [[pair.old, pair.new].map(side, ['containers', 'initContainers'].map(field,
          {{ include "usher.cel.each" (list "side.?spec[?field]" "list") }}.map(each, each.?resources.?limits.orValue({}))))]
        .exists(sides, sides[0] != sides[1]))))
{{- end -}}

{{/* JobSet resumes a Job that has run before, and so has the node selector of the flavor that it had then. */}}
{{- define "usher.cel.isResumedChild" -}}
request.kind.kind == 'Job' && request.operation == 'UPDATE'
&& oldObject.spec.?suspend == optional.of(true) && object.?spec.?suspend != optional.of(true)
&& oldObject.spec.template.?metadata.?labels[?'{{ include "usher.key.podset" . }}'].hasValue()
&& oldObject.spec.template.spec.?nodeSelector.hasValue()
&& {{ include "usher.cel.isOwnedBy" (list "oldObject" (list "jobset.x-k8s.io/JobSet")) }}
{{- end -}}
