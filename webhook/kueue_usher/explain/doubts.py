"""How far a verdict holds for an object of a workflow, some of which is known only when it runs."""

from collections.abc import Iterator

from kueue_usher import keys
from kueue_usher.documents import FieldPath, format_path
from kueue_usher.explain.argo import CONTROLLER
from kueue_usher.explain.placeholders import is_open
from kueue_usher.explain.subjects import Subject, Unjudged
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.text import list_names

# These are about a name or value that is written out, whatever the pods turn out to be.
SURE_REASONS = ("AcceleratorUnknown", "InvalidValue", "NotAllowed", "PriorityMissing", "QueueMissing")


def is_key(path: FieldPath) -> bool:
    return path[-2:-1] in (("labels",), ("annotations",))


def find_obstacle(subject: Subject | Unjudged, policy: CompiledPolicy) -> Subject | Unjudged:
    """Return it as unjudged if its settings depend on a field that was left out."""
    if isinstance(subject, Unjudged) or not subject.left_out:
        return subject
    asked = {key for rule in policy.source.rules for key in (*rule.match.labels, *rule.match.annotations)}

    def is_decisive(path: FieldPath) -> bool:
        if not is_key(path):
            return not {"metadata", "spec"}.isdisjoint(path[-1:]) or path[-2:-1] == ("metadata",)
        key = str(path[-1])
        return key in asked or key.startswith((keys.PREFIX, keys.KUEUE_GROUP)) or is_open(key)

    if not (decisive := [format_path(path) for path in subject.left_out if is_decisive(path)]):
        return subject
    reason = f"its settings depend on what is known only when it runs: {list_names(decisive)}"
    return Unjudged(
        subject.manifest, subject.name, subject.namespace, subject.object, reason, template=subject.template
    )


def list_doubts(subject: Subject, policy: CompiledPolicy) -> Iterator[str]:
    if fields := [format_path(path) for path in subject.left_out if not is_key(path)]:
        yield f"what is known only when it runs: {list_names(fields)}"
    if subject.user == CONTROLLER and any(x.match.users or x.match.groups for x in policy.source.rules):
        yield f"the rules that ask who submits it: Argo's controller is taken to be {CONTROLLER.username}"
