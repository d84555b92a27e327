"""How a command finds the installed chart, and who is asking."""

import msgspec

from kueue_usher.api.meta import ConfigMap, convert
from kueue_usher.decision.case import User
from kueue_usher.documents import InputError
from kueue_usher.kube.api import CONFIG_MAPS, Api, ApiError, Resource
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import POLICY_KEY, parse_config_map
from kueue_usher.text import list_names

USUAL_NAMESPACE = "usher-system"
CHART_SELECTOR = "app.kubernetes.io/name=kueue-usher"
_WHO_AM_I = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


class NotInstalledError(InputError):
    pass


class SeveralReleasesError(InputError):
    pass


async def find_policy(api: Api, namespace: str) -> ConfigMap:
    """Return the one release's policy. With no namespace, look in all."""
    try:
        listing = await api.list(CONFIG_MAPS.path(namespace), ConfigMap, labelSelector=CHART_SELECTOR)
    except ApiError as error:
        if error.status != 403 or namespace:
            raise
        # Few users may list the ConfigMaps of every namespace.
        return await find_policy(api, USUAL_NAMESPACE)
    found = [each for each in listing.items if POLICY_KEY in each.data]
    where = f"namespace {namespace}" if namespace else "the cluster"
    if not found:
        raise NotInstalledError(
            where,
            "kueue-usher is not installed here; install it, or check --context and --release-namespace",
        )
    if len(found) > 1:
        policies = list_names(each.key for each in found)
        is_apart = len({each.metadata.namespace for each in found}) > 1
        fix = "choose with --release-namespace" if is_apart else "give each release a namespace of its own"
        raise SeveralReleasesError(where, f"there are several policies ({policies}); {fix}")
    return found[0]


async def read_policy(api: Api, namespace: str) -> CompiledPolicy:
    config_map = await find_policy(api, namespace)
    try:
        values = parse_config_map(config_map.data)
    except InputError as error:
        raise InputError(f"ConfigMap {config_map.key}", f"the installed policy is invalid: {error}") from None
    return CompiledPolicy(values, config_map.metadata.namespace)


async def find_caller(api: Api) -> User:
    """Return a user with no name if the cluster will not say."""
    try:
        body = {"apiVersion": _WHO_AM_I.api_version, "kind": "SelfSubjectReview"}
        return convert((await api.create(_WHO_AM_I.path(), body))["status"]["userInfo"], User)
    except (ApiError, KeyError, msgspec.ValidationError):
        return User()
