"""Small views and demands, so that a case shows only what it is about."""

from msgspec.structs import replace

from kueue_usher.api.kueue import KueueConfig, LocalQueue
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import Term, Toleration
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import NOT_READ, TABLES, View
from kueue_usher.scheduler.checks import check_queue
from kueue_usher.scheduler.demand import Demand

GPU = "nvidia.com/gpu"


def spell(resource):
    return GPU if resource == "gpu" else resource


def quota(nominal, borrow=None, lend=None):
    return {"nominalQuota": nominal, "borrowingLimit": borrow, "lendingLimit": lend}


def group(**flavors):
    """`group(H100={"gpu": 8, "cpu": quota(4, borrow=2)})`"""
    entries = [
        {
            "name": name,
            "resources": [
                {"name": spell(resource), **(amount if isinstance(amount, dict) else quota(amount))}
                for resource, amount in resources.items()
            ],
        }
        for name, resources in flavors.items()
    ]
    return {"coveredResources": [each["name"] for each in entries[0]["resources"]], "flavors": entries}


def gpus(nominal, borrow=None, lend=None):
    return group(H100={"gpu": quota(nominal, borrow, lend)})


def thing(kind, name, status=None, **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec, "status": status}


def queue(*groups, name="team", **spec):
    return thing("ClusterQueue", name, **{"resourceGroups": groups, "namespaceSelector": {}} | spec)


def cohort(name, *groups, **spec):
    return thing("Cohort", name, resourceGroups=groups, **spec)


def flavor(name, **spec):
    return thing("ResourceFlavor", name, **spec)


def make_view(*objects, config=(), unknown=(), **fields):
    """A flavor that a queue names and no object describes is a plain one. `config=None` is unreadable."""
    view = View(kueue_config=None if config is None else convert(dict(config), KueueConfig), **fields)
    view.unknown |= dict.fromkeys(unknown, NOT_READ)
    groups = [each for obj in objects for each in obj["spec"].get("resourceGroups", ())]
    plain = [flavor(entry["name"]) for each in groups for entry in each["flavors"]]
    for obj in (*plain, *objects):
        view.table(obj["kind"])[obj["metadata"]["name"]] = convert(obj, TABLES[obj["kind"]].model)
    return view


def set_status(view, name, **status):
    before = view.cluster_queues[name]
    view.cluster_queues[name] = replace(before, status=convert(status, type(before.status)))


def reserve(view, name, count, flavor="H100"):
    set_status(
        view, name, flavorsReservation=[{"name": flavor, "resources": [{"name": GPU, "total": count}]}]
    )


def pods(count=1, requests=None, *, selector=None, terms=(), tolerations=(), **rest):
    """`pods(4, gpu=8)`. A term is a list of (key, operator, *values)."""
    fields = {name: rest.pop(name) for name in Demand.__struct_fields__ if name in rest}
    expressions = [
        [{"key": key, "operator": op, "values": values} for key, op, *values in term] for term in terms
    ]
    return Demand(
        count,
        tuple((spell(name), parse_quantity(amount)) for name, amount in ((requests or {}) | rest).items()),
        tuple((selector or {}).items()),
        tuple(convert({"matchExpressions": each}, Term) for each in expressions),
        tuple(convert(each, Toleration) for each in tolerations),
        **fields,
    )


def check(view, *demands, labels=None, **spec):
    manifest = {"metadata": {"name": "main", "namespace": "lab"}, "spec": {"clusterQueue": "team"} | spec}
    return check_queue(view, convert(manifest, LocalQueue), labels or {}, demands)


def judge(view, *demands, **options):
    """The finding in a word: "starts", its reason, or its reason and "?" if it is not certain."""
    finding = check(view, *demands, **options)
    return "starts" if finding is None else finding.reason + "?" * (not finding.certain)
