"""What `explain` asks a cluster: the installed policy, who is asking, and the state of the queues."""

from collections.abc import Sequence

from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.installed import find_caller, read_policy
from kueue_usher.cluster.inventory import read_inventory
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import read_snapshot
from kueue_usher.commands.explain.explanation import Explanation, explain_subjects
from kueue_usher.commands.explain.subjects import Subject, Unjudged
from kueue_usher.commands.explain.survey import survey_manifests
from kueue_usher.commands.why.arrivals import read_arrivals
from kueue_usher.decision.case import User
from kueue_usher.kube.api import Api


async def explain_installed(
    api: Api,
    release_namespace: str,
    subjects: Sequence[Subject | Unjudged],
    manifests: Sequence[Manifest],
    namespace: str,
    user: User,
) -> list[Explanation]:
    """Explain the subjects as if the manifests were applied to the cluster, by default by the caller."""
    policy = await read_policy(api, release_namespace)
    if policy.external_kinds:
        subjects = survey_manifests(manifests, namespace, policy.external_kinds)
    namespaces = sorted({subject.namespace for subject in subjects})
    cluster = await read_snapshot(api, policy, namespaces)
    cluster.view.inventory = await read_inventory(api, namespaces)
    user = user if user.username or user.groups else await find_caller(api)
    source = FileSource(policy, manifests, namespace, cluster)
    return await explain_subjects(subjects, source, user, await read_arrivals(api, source.view, namespaces))
