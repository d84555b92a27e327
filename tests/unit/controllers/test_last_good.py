"""Which of a replica's policy and the copy gives way to the other."""

from types import SimpleNamespace

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import ConfigMap, Meta, Object, Owner
from kueue_usher.cluster.policy import PolicyHolder
from kueue_usher.controllers.lastgood import LastGoodPolicyKeeper

BROKEN = {"policy.yaml": "["}


def build_data(version):
    return {"policy.yaml": f"defaults: {{queue: q{version}}}"}


class Server:
    def __init__(self, live):
        self.live, self.patches = live, []

    async def find_listed(self, path, name, model):
        return Object(Meta("usher", uid="ours"))

    async def find(self, path, model):
        return Object(Meta(resource_version=self.live))

    async def request(self, method, path, body, **options):
        self.patches.append({each["path"]: each["value"] for each in body})


async def reconcile(seen, kept, live, *, is_broken=False, owner="ours", data=None):
    """Given versions of the policy, return the one in force afterwards, and those that were written."""
    holder, server = PolicyHolder("usher-system", "policy", lambda: None), Server(live)
    if seen:
        holder.load(None, ConfigMap(Meta(resource_version=seen), build_data(seen)))
    if is_broken:
        holder.load(None, ConfigMap(Meta(resource_version=live), BROKEN))
    keeper = LastGoodPolicyKeeper(server, SimpleNamespace(holder=holder, watches={"policy": None}), "usher")
    meta = Meta(
        resource_version="77",
        annotations={keys.POLICY_VERSION_ANNOTATION: kept},
        owner_references=(Owner(uid=owner),),
    )
    keeper._watch.items["copy"] = ConfigMap(meta, data or build_data(kept))
    await keeper._reconcile()

    assert holder.is_valid is not is_broken
    assert holder.data == (build_data(holder.resource_version) if holder.current else {})
    for patch in server.patches:
        assert (patch["/metadata/resourceVersion"], patch["/data"]) == ("77", holder.data)
    written = [each["/metadata/annotations"][keys.POLICY_VERSION_ANNOTATION] for each in server.patches]
    return holder.resource_version, written


CASES = {
    "up to date": ({"seen": "9", "kept": "9", "live": "9"}, "9", []),
    "a newer policy": ({"seen": "10", "kept": "9", "live": "10"}, "10", ["10"]),
    "a stale replica": ({"seen": "9", "kept": "10", "live": "10"}, "9", []),
    "a restored cluster": ({"seen": "9", "kept": "10", "live": "9"}, "9", ["9"]),
    "an edited copy": ({"seen": "9", "kept": "9", "live": "9", "data": BROKEN}, "9", ["9"]),
    "a new replica": ({"seen": "", "kept": "9", "live": "11", "is_broken": True}, "9", []),
    "one that missed the last": ({"seen": "9", "kept": "10", "live": "11", "is_broken": True}, "10", []),
    "broken before it was kept": ({"seen": "10", "kept": "9", "live": "11", "is_broken": True}, "10", ["10"]),
    "an earlier release's": (
        {"seen": "", "kept": "9", "live": "11", "is_broken": True, "owner": "x"},
        "",
        [],
    ),
    "both broken": ({"seen": "", "kept": "9", "live": "11", "is_broken": True, "data": BROKEN}, "", []),
}


@pytest.mark.parametrize(("given", "in_force", "written"), CASES.values(), ids=CASES)
async def test_the_newest_good_policy_prevails(given, in_force, written):
    assert await reconcile(**given) == (in_force, written)
