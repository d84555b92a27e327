"""Changes of values, each with what must be said of it while work runs. Helm and `plan` share this table."""

from typing import NamedTuple

from kueue_usher import keys

TOPOLOGY = {"topologyLevels": [keys.HOSTNAME_LABEL]}
TEAMS = {"shared": {}, "vision": {"quota": {"cpu": 100}}}
KEPT = {"flavorNames": {"H100": "usher-h100"}}
TAS = {"levels": [keys.HOSTNAME_LABEL], "accelerator": "gpu=h100"}


def build(*pools, name="H100", entry=None, **kueue):
    """Values with 16 accelerators, unless `pools` say otherwise."""
    size = {"pools": list(pools)} if pools else {"quota": 16}
    accelerator = {"nodeLabels": {"gpu": "h100"}} | size | (entry or {})
    return {"policy": {"accelerators": {name: accelerator}}, "kueue": {"clusterQueues": TEAMS} | kueue}


def pool(name, nodes, quota=16):
    return {"name": name, "nodeLabels": {"pool": nodes}, "quota": quota}


class Change(NamedTuple):
    """Work runs on the first accelerator flavor of `before`."""

    before: dict
    after: dict
    reason: str = ""  # Empty for a safe change.
    advice: str = ""


PLAIN, NAMED, PLACED = build(), build(pool("a", "r1")), build(**TOPOLOGY)
KEEP = "kueue.flavorNames"
CHANGES = {
    "resize": Change(PLAIN, build(entry={"quota": 8})),
    "add a team": Change(PLAIN, build(clusterQueues=TEAMS | {"speech": {"quota": {"H100": 4}}})),
    "drop a team": Change(PLAIN, build(clusterQueues={"shared": {}}), "QueueDropped", "{retired: true}"),
    "retire a team": Change(PLAIN, build(clusterQueues=TEAMS | {"vision": {"retired": True}})),
    "stop making queues": Change(PLAIN, build(clusterQueues={})),
    "name a pool": Change(PLAIN, NAMED, "FlavorDropped", KEEP),
    "name it and keep its flavor": Change(
        PLAIN, build(pool("a", "r1"), flavorNames={"H100/a": "usher-h100"})
    ),
    "rename a pool": Change(NAMED, build(pool("b", "r1")), "FlavorDropped", KEEP),
    "add a pool": Change(NAMED, build(pool("a", "r1"), pool("b", "r2"))),
    "give its name to other nodes": Change(
        NAMED, build(pool("a", "r2"), pool("b", "r1")), "FlavorMoved", KEEP
    ),
    "split a pool": Change(
        PLAIN,
        build(pool("a", "r1", 8), pool("b", "r2", 8), flavorNames={"H100/a": "usher-h100"}),
        "FlavorMoved",
        "once its work fits",
    ),
    "rename an accelerator": Change(PLAIN, build(name="Hopper"), "FlavorDropped", KEEP),
    "add a deviceClass": Change(PLAIN, build(entry={"deviceClass": "gpu.example.com"})),
    "change its nodes' labels": Change(PLAIN, build(entry={"nodeLabels": {"product": "h100"}})),
    "change its resource": Change(
        PLAIN, build(entry={"resource": "example.com/gpu"}), "ResourceChanged", "once that work has ended"
    ),
    "turn topology on": Change(PLAIN, PLACED, "FlavorDropped", KEEP),
    "turn it on and keep the flavor": Change(PLAIN, build(**TOPOLOGY, **KEPT)),
    "resize with a topology": Change(PLACED, build(entry={"quota": 8}, **TOPOLOGY)),
    "turn topology off": Change(PLACED, PLAIN, "FlavorDropped", KEEP),
    "change its levels": Change(PLACED, build(topologyLevels=["rack"]), "FlavorDropped", KEEP),
    **{
        f"add {field}": Change(PLACED, build(entry={field: value}, **TOPOLOGY), "FlavorDropped", KEEP)
        for field, value in {
            "autoscales": True,
            "deviceClass": "gpu.example.com",
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "nodeLabels": {"gpu": "h100", "zone": "a"},
        }.items()
    },
    "change a kept topology flavor": Change(
        build(**TOPOLOGY, **KEPT),
        build(**KEPT),
        "FlavorImmutable",
        "kubectl delete resourceflavor usher-h100",
    ),
    "change the levels of tas": Change(
        {"tas": TAS}, {"tas": TAS | {"levels": ["rack"]}}, "FlavorDropped", KEEP
    ),
}
