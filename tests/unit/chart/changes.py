"""Changes of values, each with what must be said of it while work runs. Helm and `plan` share this table."""

from typing import NamedTuple

from kueue_usher import keys
from tests.harness.manifests import GPU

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


def teams(shared=None, cohort=None, **shares):
    """ClusterQueues with these shares of H100, in this cohort, and `shared` with the rest."""
    spec = {} if cohort is None else {"spec": {"cohortName": cohort}}
    return {"shared": shared or {}} | {name: {"quota": {"H100": n}} | spec for name, n in shares.items()}


def split(*pools, **kueue):
    """Pool `a` keeps the flavor."""
    return build(*pools, flavorNames={"H100/a": "usher-h100"}, **kueue)


class Change(NamedTuple):
    """Work runs on the first accelerator flavor of `before`, which was applied without Helm."""

    before: dict
    after: dict
    reason: str = ""  # Empty for a safe change.
    advice: str = ""
    held: dict | None = None  # By ClusterQueue. Without it, the first queue holds 8.
    helm_allows: bool = False  # It sees more than the guard does.


PLAIN, NAMED, PLACED = build(), build(pool("a", "r1")), build(**TOPOLOGY)
KEEP, FITS, SHARE = "kueue.flavorNames", "once its work fits", "than its share"
A, B, REST = pool("a", "r1"), pool("b", "r2", 8), {"name": "a", "quota": 16}
LARGE = build(entry={"quota": 24})
UNSIZED = build(entry={"quota": None}, clusterQueues={"shared": {"quota": {"H100": 24}}})
LENDING, APART = build(clusterQueues=teams(vision=4)), build(clusterQueues=teams(cohort="own", vision=4))
LENDING_A = {"shared": {}, "vision": {"quota": {"H100/a": 4}}}
ORG = {"spec": {"cohortName": "org"}}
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
    "split a pool": Change(PLAIN, split(pool("a", "r1", 8), B), "FlavorMoved", FITS),
    "lower a full pool": Change(LARGE, PLAIN, held={"shared": 24}),
    "split it without waiting": Change(PLAIN, split(A, B), "FlavorMoved", FITS, {"shared": 24}),
    "narrow it without waiting": Change(PLAIN, split(A), "FlavorMoved", FITS, {"shared": 24}),
    "split it once its work fits": Change(PLAIN, split(A, B), held={"shared": 16}),
    "split it while two teams overfill it": Change(
        LENDING, split(A, B, clusterQueues=LENDING_A), "FlavorMoved", FITS, {"shared": 12, "vision": 12}
    ),
    "split it while a team borrows": Change(
        LENDING, split(A, B, clusterQueues=LENDING_A), "FlavorMoved", SHARE, {"vision": 8}, helm_allows=True
    ),
    "name it while a team borrows": Change(LENDING, split(A, clusterQueues=LENDING_A), held={"vision": 8}),
    "add a pool while a team borrows": Change(
        NAMED, build(A, B, {"name": "c", "nodeLabels": {"spot": "true"}, "quota": 8}), held={"vision": 16}
    ),
    "add a pool beside an overfull one": Change(NAMED, build(A, B), held={"shared": 24}),
    "add a pool within a full one": Change(PLAIN, split(REST, B), held={"shared": 16}),
    "carve a pool out": Change(LARGE, split(REST, B), "FlavorMoved", FITS, {"shared": 24}),
    "move quota to a pool within": Change(
        split(REST, B), split(REST | {"quota": 8}, B | {"quota": 16}), "FlavorMoved", FITS, {"shared": 16}
    ),
    "split a pool that has only shares": Change(
        UNSIZED,
        split(
            A | {"quota": None},
            B | {"quota": None},
            clusterQueues={"shared": {"quota": {"H100/a": 16, "H100/b": 8}}},
        ),
        "FlavorMoved",
        FITS,
        {"shared": 24},
    ),
    "split a pool of thousands": Change(
        build(entry={"quota": 1000}), split(A | {"quota": 1000}, B), "FlavorMoved", FITS, {"shared": "2k"}
    ),
    "a borrower leaves the cohort": Change(LENDING, APART, "CohortChanged", SHARE, {"vision": 16}),
    "a lender leaves the cohort": Change(LENDING, APART, "CohortChanged", SHARE, {"shared": 16}),
    "a borrower leaves all cohorts": Change(
        LENDING, build(clusterQueues=teams(cohort="", vision=4)), "CohortChanged", SHARE, {"vision": 16}
    ),
    "all change cohort while one borrows": Change(
        LENDING, build(clusterQueues=teams(ORG, "org", vision=4)), "CohortChanged", SHARE, {"vision": 16}
    ),
    "leave the cohort within the shares": Change(LENDING, APART, held={"shared": 12, "vision": 4}),
    "move a busy share to another cohort": Change(
        APART, build(clusterQueues=teams(cohort="own", vision=8)), "CohortChanged", SHARE, {"shared": 12}
    ),
    "retire a team of another cohort": Change(
        APART, build(clusterQueues={"shared": {}, "vision": {"retired": True}}), held={"vision": 4}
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


class Handover(NamedTuple):
    """A change with no work running, and the queues that are refused until the other has been written."""

    before: dict
    after: dict
    held_back: tuple = ()


def share_out(vision, speech, *pools, **kueue):
    """Two teams with these shares of the pools, in order."""
    keys = [f"H100/{each['name']}" for each in pools] or ["H100"]
    quotas = {"vision": vision, "speech": speech}
    queues = {name: {"quota": dict(zip(keys, each, strict=True))} for name, each in quotas.items()}
    return build(*pools, clusterQueues=queues, **kueue)


HALVES, TWO = share_out([8], [8]), share_out([16, 0], [0, 8], A, B)
SPEECH = ("speech",)
HANDOVERS = {
    "move a share": Handover(HALVES, share_out([4], [12]), SPEECH),
    "retire a team": Handover(
        HALVES, build(clusterQueues={"vision": {"retired": True}, "speech": {}}), SPEECH
    ),
    "hand it to a new team": Handover(HALVES, build(clusterQueues=teams(vision=0, speech=8)), ("shared",)),
    "grow the pool": Handover(HALVES, share_out([12], [2000], entry={"quota": 2012})),
    "shrink the pool": Handover(HALVES, share_out([4], [4])),
    "name the pool": Handover(HALVES, share_out([8], [8], A)),
    "name it and grow it": Handover(HALVES, share_out([16], [16], A | {"quota": 32})),
    "name it and move a share": Handover(HALVES, share_out([4], [12], A), SPEECH),
    "split it between the teams": Handover(HALVES, share_out([8, 0], [0, 8], A, B)),
    "move a share of thousands": Handover(
        share_out([2000], [1000], entry={"quota": 3000}),
        share_out([1000], [2000], entry={"quota": 3000}),
        SPEECH,
    ),
    "turn topology on": Handover(TWO, share_out([16, 0], [0, 8], A, B, **TOPOLOGY)),
    "gain one pool while the other loses another": Handover(
        TWO, share_out([8, 0], [0, 16], A, B | {"quota": 16})
    ),
    "trade pools": Handover(TWO, share_out([0, 8], [16, 0], A, B), ("speech", "vision")),
}


def report_held(flavor, amount):
    """Return a ClusterQueue's status."""
    return {"flavorsReservation": [{"name": flavor, "resources": [{"name": GPU, "total": amount}]}]}
