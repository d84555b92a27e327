{{- /*
The API server refuses values that would give a pool out twice, whoever applies them. It compares the annotations of
`usher.layout` with each of the release's ClusterQueues. Every object that has them is refused alike, so the queues
and the policy stay as they were.
*/}}
{{- if include "usher.layout" . }}
{{- $name := include "usher.fullname" . }}
{{- $prefix := include "usher.key.prefix" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "usher.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-2"
spec:
  # Without Kueue's CRDs it cannot be evaluated, and there is no quota to guard.
  failurePolicy: Ignore
  paramKind: {apiVersion: kueue.x-k8s.io/{{ include "usher.kueueVersion" . }}, kind: ClusterQueue}
  matchConstraints:
    objectSelector:
      matchLabels: {app.kubernetes.io/name: kueue-usher}
    resourceRules:
      {{- range $group, $resources := dict
        "" (list "configmaps")
        "admissionregistration.k8s.io" (list "mutatingwebhookconfigurations")
        "kueue.x-k8s.io" (list "clusterqueues" "resourceflavors") }}
      - operations: [CREATE, UPDATE]
        apiGroups: [{{ quote $group }}]
        apiVersions: ["*"]
        resources: {{ toJson $resources }}
      {{- end }}
  matchConditions:
    # So Kueue's own updates always pass, and so does an admin's `kubectl patch`.
    - name: layout-changes
      expression: >-
        ['{{ $prefix }}queues', '{{ $prefix }}flavors'].exists(key, object.metadata.?annotations[?key].hasValue()
          && (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))
    - name: same-release
      expression: >-
        params.metadata.labels[?'app.kubernetes.io/instance'] == object.metadata.labels[?'app.kubernetes.io/instance']
    - name: not-multikueue
      expression: >-
        !params.spec.?resourceGroups.orValue([]).exists(group, group.flavors.exists(each, each.name == 'usher-remote'))
  variables:
    - name: queue
      expression: string(params.metadata.name)
    - name: queues
      expression: object.metadata.annotations['{{ $prefix }}queues'].split(',')
    # Each flavor is [name, digest of its node labels, size, digest of its resource].
    - name: after
      expression: object.metadata.annotations['{{ $prefix }}flavors'].split(',').map(each, each.split('/'))
    - name: before
      expression: params.metadata.?annotations[?'{{ $prefix }}flavors'].orValue('').split(',').map(each, each.split('/'))
    - name: isLeftBehind
      expression: >-
        variables.queues != [''] && !(variables.queue in variables.queues)
          && !params.metadata.?annotations[?'{{ include "usher.key.retired" . }}'].hasValue()
    - name: inUse
      expression: >-
        params.?status.?flavorsReservation.orValue([])
          .filter(flavor, flavor.name.startsWith('usher-') && flavor.resources.exists(each, string(each.total) != '0'))
          .map(flavor, string(flavor.name))
    - name: dropped
      expression: variables.inUse.filter(name, !variables.after.exists(new, new[0] == name))
    # Its labels change, and either another flavor gets the old ones or its pool shrinks.
    - name: moved
      expression: >-
        variables.before.filter(old, old[0] in variables.inUse && variables.after.exists(new,
          new[0] == old[0] && new[1] != old[1] && (
            variables.after.exists(other, other[1] == old[1] && !(other in variables.before))
            || old[2] != '' && new[2] != '' && int(new[2]) < int(old[2]))))
          .map(old, old[0])
    - name: recounted
      expression: >-
        variables.before.filter(old, old[0] in variables.inUse
          && variables.after.exists(new, new[0] == old[0] && new[3] != old[3])).map(old, old[0])
  validations:
    - expression: "!variables.isLeftBehind || !has(params.metadata.deletionTimestamp)"
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' is being deleted, and lends its quota until its running work has ended.'
        + ' Keep it in kueue.clusterQueues until it is gone'
    - expression: "!variables.isLeftBehind || variables.queue + '=retired' in variables.queues"
      messageExpression: >-
        'these values drop ClusterQueue ' + variables.queue + ', which would go on lending its quota.'
        + ' Retire it first, with kueue.clusterQueues: {' + variables.queue + ': {retired: true}}'
    - expression: variables.dropped.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' has running work on flavor ' + variables.dropped[0]
        + ', which these values drop, so that work would no longer count.'
        + ' If the pool stays, keep its flavor with kueue.flavorNames: {POOL: ' + variables.dropped[0] + '}.'
        + ' If it goes, set its quota to 0 and remove it once that work has ended'
    - expression: variables.moved.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' has running work on flavor ' + variables.moved[0]
        + ', and these values take nodes away from that flavor, so they could be given out twice.'
        + ' If they all go to another pool, give it the flavor with kueue.flavorNames: {POOL: ' + variables.moved[0] + '}.'
        + ' To split a pool, lower its quota first, and change its labels once its work fits in that'
    - expression: variables.recounted.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' has running work on flavor ' + variables.recounted[0]
        + ', and these values change the resource of that flavor, so that work would no longer count.'
        + ' Set its quota to 0, and change its resource once that work has ended'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "usher.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-2"
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  paramRef:
    # Not by release, since Argo CD may write its own name in that label.
    selector:
      matchLabels: {app.kubernetes.io/name: kueue-usher}
    parameterNotFoundAction: Allow
{{- end }}
