{{- /*
The API server refuses values that would give a pool out twice, whoever applies them. It compares the annotations of
`usher.layout` with each of the release's ClusterQueues. Every object that has them is refused alike, so the queues
and the policy stay as they were. Only a gain that comes before another queue's loss is refused by itself.
*/}}
{{- if include "usher.layout" . }}
{{- $name := include "usher.fullname" . }}
{{- $prefix := include "usher.key.prefix" . }}
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $name) }}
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
        ['{{ $prefix }}queues', '{{ $prefix }}cohorts', '{{ $prefix }}flavors'].exists(key,
          object.metadata.?annotations[?key].hasValue()
          && (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))
    - name: guarded
      expression: "!object.metadata.?annotations[?'{{ $prefix }}unguarded'].hasValue()"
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
    # Each flavor is [name, node labels, size, resource, shares].
    - name: after
      expression: object.metadata.annotations['{{ $prefix }}flavors'].split(',').map(each, each.split(':'))
    - name: before
      expression: params.metadata.?annotations[?'{{ $prefix }}flavors'].orValue('').split(',').map(each, each.split(':'))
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
    # The busy pools, each with what this queue holds of it and is to have.
    - name: pools
      expression: >-
        variables.before.filter(old, old[0] in variables.inUse && old[3] != '').map(old,
          variables.after.filter(new, new[0] == old[0] && new[3] == old[3]).map(new, {
            'old': dyn(old),
            'new': dyn(new),
            'held': dyn(params.status.flavorsReservation.filter(flavor, flavor.name == old[0])[0].resources
              .filter(each, each.name == old[3]).map(each, quantity(string(each.total)).asInteger()).sum()),
            'share': dyn(new[4].split(';').filter(each, each.startsWith(variables.queue + '='))
              .map(each, int(each.split('=')[1])).sum()),
            'takers': dyn(variables.after.filter(other, other[0] != old[0] && other[3] == old[3]
              && old[1].split(';').all(label, label == '' || label in other[1].split(';'))
              && !variables.before.exists(was, was[0] == other[0] && was[1] == other[1] && int(was[2]) >= int(other[2]))))
          })).filter(each, each.size() > 0).map(each, each[0])
    # Takers are the flavors that gain quota on its nodes.
    - name: moved
      expression: >-
        variables.pools.filter(pool,
          pool.new[1] != pool.old[1] && pool.takers.exists(other, other[1] == pool.old[1])
          || (pool.new[1] != pool.old[1] || pool.takers.size() > 0)
            && (int(pool.new[2]) < int(pool.old[2]) || int(pool.new[2]) < pool.held))
          .map(pool, string(pool.old[0]))
    # Helm adds up what the queues hold. This sees one at a time, so only their shares prove that the work fits.
    - name: unproven
      expression: >-
        variables.pools.filter(pool, pool.takers.size() > 0 && pool.held > pool.share
          && !params.metadata.annotations[?'meta.helm.sh/release-name'].hasValue()).map(pool, string(pool.old[0]))
    {{- range $when, $of := dict "old" "params" "new" "object" }}
    - name: {{ $when }}Cohorts
      expression: {{ $of }}.metadata.?annotations[?'{{ $prefix }}cohorts'].orValue('').split(',')
    # A retired queue that the values have dropped stays where it is.
    - name: {{ $when }}Cohort
      expression: >-
        variables.{{ $when }}Cohorts.filter(each, each.startsWith(variables.queue + '=')).map(each, string(each.split('=')[1]))[?0]
          .orValue(string(params.spec[?'{{ include "usher.cohortField" $ }}'].orValue('')))
    - name: {{ $when }}Strangers
      expression: >-
        variables.{{ $when }}Cohorts.map(each, each.split('='))
          .filter(each, each[0] != variables.queue && (each[1] == '' || each[1] != variables.{{ $when }}Cohort)).map(each, each[0])
    {{- end }}
    # What it holds beyond its share counts only in its own cohort.
    - name: parted
      expression: >-
        variables.pools.filter(pool, pool.held > pool.share && int(pool.new[2]) < 1000000000 && (
          pool.share > 0 && variables.newCohort != variables.oldCohort
          || pool.new[4].split(';').map(each, each.split('=')).filter(each, each[0] in variables.newStrangers).map(each, int(each[1])).sum()
            > pool.old[4].split(';').map(each, each.split('=')).filter(each, each[0] in variables.oldStrangers).map(each, int(each[1])).sum()))
          .map(pool, string(pool.old[0]))
    - name: recounted
      expression: >-
        variables.before.filter(old, old[0] in variables.inUse
          && variables.after.exists(new, new[0] == old[0] && new[3] != old[3])).map(old, old[0])
    # Each pool of either layout, with this queue's quota and that of the one being written: [now, after].
    - name: quotas
      expression: >-
        (variables.after + variables.before.filter(old, !variables.after.exists(new, new[0] == old[0])))
          .filter(pool, pool.size() == 5 && pool[3] != '').map(pool,
            [[params, oldObject, object].map(each, each == null ? 0 : each.spec.resourceGroups[0].flavors
              .filter(flavor, flavor.name == pool[0]).map(flavor, flavor.resources.filter(it, it.name == pool[3])
                .map(it, quantity(string(it.nominalQuota)).asInteger()).sum()).sum())].map(amounts, {
              'name': dyn(pool[0]),
              'resource': dyn(pool[3]),
              'labels': dyn(pool[1].split(';').filter(label, label != '')),
              'gain': dyn(amounts[2] - amounts[1]),
              'loss': dyn(amounts[0] - (pool in variables.after ? pool[4].split(';')
                .filter(each, each.startsWith(variables.queue + '=')).map(each, int(each.split('=')[1])).sum() : 0))
            })[0])
    # Where the one being written gains what this queue has yet to lose. A pool that is renamed or split counts as one.
    - name: unreleased
      expression: >-
        request.kind.kind != 'ClusterQueue' || object.metadata.name == variables.queue ? []
        : variables.quotas.filter(pool, pool.loss > 0 && (pool.gain > 0
          || [variables.quotas.filter(other, other.resource == pool.resource
              && (sets.contains(other.labels, pool.labels) || sets.contains(pool.labels, other.labels)))]
            .exists(nested, nested.map(each, int(each.loss)).sum() > 0 && nested.map(each, int(each.gain)).sum() > 0)))
          .map(pool, string(pool.name))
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
        + ' To split a pool, lower its quota first, and split it or change its labels once its work fits in that'
    - expression: variables.unproven.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' holds more than its share of flavor ' + variables.unproven[0]
        + ', and these values give another pool quota on the nodes of that flavor, so they could be given out twice.'
        + ' Split the pool once its work fits, and no queue holds more than its share.'
        + ' If the other nodes are new, first give this pool nodeLabels that leave them out'
    - expression: variables.parted.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' holds more than its share of flavor ' + variables.parted[0]
        + ', and these values put that quota in another cohort, where its work does not count.'
        + ' Set the shares first, and change cohorts or give another cohort more once it holds no more than its share'
    - expression: variables.recounted.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' has running work on flavor ' + variables.recounted[0]
        + ', and these values change the resource of that flavor, so that work would no longer count.'
        + ' Set its quota to 0, and change its resource once that work has ended'
    # Every tool goes on after a failed write, so their order alone protects nothing.
    - expression: variables.unreleased.size() == 0
      messageExpression: >-
        'ClusterQueue ' + variables.queue + ' has not yet given up its quota of flavor ' + variables.unreleased[0]
        + ', so this queue may not gain it. If that one was refused too, mend the cause. Then apply the values again.'
        + ' Where two queues trade quota, lower both shares first, and raise them in a second change'
---
{{ include "usher.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" $name) }}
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
