"""How a command finds the installed chart."""

from kueue_usher.documents import InputError
from kueue_usher.kube.api import CONFIG_MAPS, Api, ApiError
from kueue_usher.objects.meta import ConfigMap
from kueue_usher.policy.parse import POLICY_KEY
from kueue_usher.text import list_names

USUAL_NAMESPACE = "usher-system"
CHART_SELECTOR = "app.kubernetes.io/name=kueue-usher"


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
