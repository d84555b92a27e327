"""What `explain` asks a cluster: the installed policy, who is asking, and the state of the queues."""

from collections.abc import Sequence

import msgspec

from kueue_usher.cluster.installed import find_policy
from kueue_usher.cluster.inventory import read_inventory
from kueue_usher.cluster.snapshot import read_snapshot
from kueue_usher.decision.case import User
from kueue_usher.documents import InputError
from kueue_usher.explain.explanation import Explanation, explain_subjects
from kueue_usher.explain.subjects import Subject, Unjudged
from kueue_usher.explain.survey import survey_manifests
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.objects.meta import convert
from kueue_usher.offline.files import FileSource
from kueue_usher.offline.manifests import Manifest
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_config_map

_WHO_AM_I = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


async def explain_installed(
    api: Api,
    release_namespace: str,
    subjects: Sequence[Subject | Unjudged],
    manifests: Sequence[Manifest],
    namespace: str,
    user: User,
) -> list[Explanation]:
    """Explain the subjects as if the manifests were applied to the cluster, by default by the caller."""
    config_map = await find_policy(api, release_namespace)
    try:
        values = parse_config_map(config_map.data)
    except InputError as error:
        raise InputError(f"ConfigMap {config_map.key}", f"the installed policy is invalid: {error}") from None
    policy = CompiledPolicy(values, config_map.metadata.namespace)
    if policy.external_kinds:
        subjects = survey_manifests(manifests, namespace, policy.external_kinds)
    namespaces = sorted({subject.namespace for subject in subjects})
    cluster = await read_snapshot(api, policy, namespaces)
    cluster.view.inventory = await read_inventory(api, namespaces)
    user = user if user.username or user.groups else await _find_user(api)
    return await explain_subjects(subjects, FileSource(policy, manifests, namespace, cluster), user)


async def _find_user(api: Api) -> User:
    """Return a user with no name if the cluster will not say."""
    try:
        body = {"apiVersion": _WHO_AM_I.api_version, "kind": "SelfSubjectReview"}
        return convert((await api.create(_WHO_AM_I.path(), body))["status"]["userInfo"], User)
    except (ApiError, KeyError, msgspec.ValidationError):
        return User()
