"""What `discover` asks a cluster."""

from kueue_usher.api.nodes import Node
from kueue_usher.cluster.installed import find_policy
from kueue_usher.documents import InputError
from kueue_usher.kube.api import LIST_TIMEOUT, NODES, Api, ApiError
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.parse import parse_config_map


async def read_cluster(api: Api, selector: str) -> tuple[list[Node], Catalog | None]:
    """Return the nodes, and the installed accelerators if there are any and we may read them."""
    nodes = (await api.list(NODES.path(), Node, timeout=LIST_TIMEOUT, labelSelector=selector)).items
    try:
        policy = parse_config_map((await find_policy(api, "")).data).policy
    except (ApiError, InputError):
        return nodes, None
    return nodes, Catalog(policy) if policy.accelerators else None
