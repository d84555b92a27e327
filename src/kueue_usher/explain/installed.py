"""What `explain` asks a cluster: the installed policy, who is asking, and the state of the queues."""

from collections.abc import Sequence

import msgspec

from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import read_snapshot
from kueue_usher.decision.model import User
from kueue_usher.documents import InputError
from kueue_usher.explain.explanation import Explanation, explain_subjects
from kueue_usher.explain.subjects import Subject
from kueue_usher.kube.api import CONFIG_MAPS, Api, ApiError, Resource
from kueue_usher.objects.meta import ConfigMap, convert
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import POLICY_KEY, parse_config_map
from kueue_usher.text import list_names

USUAL_NAMESPACE = "usher-system"
_SELECTOR = "app.kubernetes.io/name=kueue-usher"
_WHO_AM_I = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


async def explain_installed(
    api: Api,
    release_namespace: str,
    subjects: Sequence[Subject],
    manifests: Sequence[Manifest],
    namespace: str,
    user: User,
) -> list[Explanation]:
    """Explain the subjects as if the manifests were applied to the cluster, by default by the caller."""
    config_map = await _find_policy(api, release_namespace)
    try:
        values = parse_config_map(config_map.data)
    except InputError as error:
        raise InputError(f"ConfigMap {config_map.key}", f"the installed policy is invalid: {error}") from None
    policy = CompiledPolicy(values, config_map.metadata.namespace)
    cluster = await read_snapshot(api, policy, sorted({subject.namespace for subject in subjects}))
    user = user if user.username or user.groups else await _find_user(api)
    return await explain_subjects(subjects, FileSource(policy, manifests, namespace, cluster), user)


async def _find_user(api: Api) -> User:
    """Return a user with no name if the cluster will not say."""
    try:
        body = {"apiVersion": _WHO_AM_I.api_version, "kind": "SelfSubjectReview"}
        return convert((await api.create(_WHO_AM_I.path(), body))["status"]["userInfo"], User)
    except (ApiError, KeyError, msgspec.ValidationError):
        return User()


async def _find_policy(api: Api, namespace: str) -> ConfigMap:
    try:
        listing = await api.list(CONFIG_MAPS.path(namespace), ConfigMap, labelSelector=_SELECTOR)
    except ApiError as error:
        if error.status != 403 or namespace:
            raise
        # Few users may list the ConfigMaps of every namespace.
        return await _find_policy(api, USUAL_NAMESPACE)
    found = [each for each in listing.items if POLICY_KEY in each.data]
    where = f"namespace {namespace}" if namespace else "the cluster"
    if not found:
        raise InputError(
            where,
            "kueue-usher is not installed here; check --release-namespace, or work offline with --values",
        )
    if len(found) > 1:
        policies = list_names(each.key for each in found)
        raise InputError(
            where, f"there are several policies ({policies}); choose with --release-namespace or --values"
        )
    return found[0]
