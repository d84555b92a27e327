"""What becomes of a run as we answered it, looked up in the recorded trials.

Kueue gives it the first flavors that our additions leave open and on which its trial was admitted. Where no
trial tells, the run counts as stranded.
"""

import itertools

from tests.e2e.scheduling import list_templates
from tests.unit.decision.placement.comparison import REFUSED, STRANDED, WAITING, name_trial
from tests.unit.decision.placement.seeded_runs import ANNOTATIONS, UNCONSTRAINED


def foresee(case, trials, answer):
    if not answer.objects:
        return REFUSED
    templates = [template for each in answer.objects for template in list_templates(each)]
    templates = [templates[0], templates[-1]][: len(case.run.pod_sets)]  # A group has one for each pod.
    choices = [
        [flavor for flavor in case.cluster.flavors if is_open(case, flavor, pod_set, template)]
        for pod_set, template in zip(case.run.pod_sets, templates, strict=True)
    ]
    for flavors in itertools.product(*choices):
        fate = trials.get(name_trial(flavors), STRANDED)
        if fate != WAITING:
            tried = (each["template"] for each in case.run.build_pod_sets(flavors))
            is_as_tried = all(
                list_nodes(case, flavor, ours) == list_nodes(case, flavor, theirs)
                for flavor, ours, theirs in zip(flavors, templates, tried, strict=True)
            )
            return fate if is_as_tried else STRANDED
    return WAITING


def is_open(case, flavor, pod_set, template):
    """Kueue tests only the label keys that the flavor has."""
    annotations = template.get("metadata", {}).get("annotations", {})
    has_topology = not annotations.keys().isdisjoint([UNCONSTRAINED, *ANNOTATIONS.values()])
    labels = flavor.spec.get("nodeLabels", {})
    has_quota = bool(flavor.pool) if pod_set.gpus else not (flavor.pool and case.cluster.is_split)
    return (
        has_quota
        and has_topology == ("topologyName" in flavor.spec)
        and selects(template["spec"], labels, labels.keys())
        and tolerates(template["spec"], flavor, flavor.spec.get("nodeTaints", []))
    )


def list_nodes(case, flavor, template):
    """Return those of the flavor's own nodes that the pods accept."""
    spec, wanted = template["spec"], flavor.spec.get("nodeLabels", {}).items()
    return [
        node
        for node in (flavor.pool.nodes if flavor.pool else case.cluster.cpu_nodes)
        if wanted <= node.labels.items()
        and selects(spec, node.labels)
        and tolerates(spec, flavor, node.taints)
    ]


def tolerates(spec, flavor, taints):
    tolerations = [*spec.get("tolerations", []), *flavor.spec.get("tolerations", [])]
    return {each["key"] for each in taints} <= {each.get("key") for each in tolerations}


def selects(spec, labels, keys=None):
    def holds(key, operator, values=()):
        is_met = labels.get(key) in values if operator in ("In", "NotIn") else key in labels
        return is_met == (operator in ("In", "Exists")) or (keys is not None and key not in keys)

    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return all(holds(key, "In", [value]) for key, value in spec.get("nodeSelector", {}).items()) and any(
        all(holds(**each) for each in term.get("matchExpressions", [])) for term in terms
    )
