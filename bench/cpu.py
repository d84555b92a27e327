"""Server CPU for one review: ours, the floor's and that of Kueue's own webhook."""

from functools import partial

from bench.load import CLIENTS, compare, send
from bench.nodes import FEW, build_nodes
from bench.report import at_least, at_most, in_ms, write_table
from bench.samples import FLYTE, JOB, JOBSET, LAUNCH_NODES, SKYPILOT
from bench.stage import set_stage
from bench.traffic import SHARED_LAUNCHES, Traffic
from tests.harness.controllers import find_binary

MAX_OVER_FLOOR = 1.7
MAX_WITH_LOOK_UPS = 3
MAX_OVER_REPEATED = 2.5
# Kueue's route, and how many times our cost its own should be.
KUEUE = {
    SKYPILOT: ("/mutate--v1-pod", 10),
    JOBSET: ("/mutate-jobset-x-k8s-io-v1alpha2-jobset", 7),
    JOB: ("/mutate-batch-v1-job", 4),
    FLYTE: ("/mutate--v1-pod", 2.7),
}


def run(sizes):
    with set_stage(controllers=bool(find_binary("kueue"))) as stage:
        stage.create_all(build_nodes())
        namespaces = stage.make_namespaces(4)
        traffic = {sample: Traffic(stage, sample, namespaces) for sample in KUEUE}

        def measure(title, sample, count, launches=SHARED_LAUNCHES, limit=MAX_OVER_FLOOR):
            path, factor = KUEUE[sample]

            def try_on(server, **options):
                return lambda: send(server, traffic[sample].build(count, launches=launches, **options))

            trials = {"floor": try_on(stage.floor, with_services=False), "ours": try_on(stage.ours)}
            if stage.kueue:
                trials["kueue"] = try_on(stage.kueue._replace(path=path), with_services=False, labelled=True)
            cost = compare(sizes.rounds, trials)
            times = partial(at_least, limit=factor) if launches == SHARED_LAUNCHES else "{:.2f}".format
            ours, floor, kueue = cost["ours"], cost["floor"], cost.get("kueue")
            return (
                *(title, f"{traffic[sample].size / 1000:.1f} kB", f"{count * sizes.rounds:,}"),
                *(in_ms(floor), in_ms(ours), at_most(ours / floor, limit)),
                *((in_ms(kueue), times(kueue / ours)) if kueue else ("-", "-")),
            )

        rows = [measure(sample.title, sample, sizes.reviews) for sample in KUEUE]
        count = sizes.new_launches * LAUNCH_NODES
        title = "SkyPilot pod, with look-ups"
        rows.append(measure(title, SKYPILOT, count, sizes.new_launches, MAX_WITH_LOOK_UPS))
        shapes = [_compare_shapes(stage, sizes, sample, namespaces) for sample in (JOBSET, JOB, FLYTE)]

    method = (
        f"User and system time of the server's process, with {CLIENTS} clients on kept-alive TLS: the median "
        f"of {sizes.rounds} rounds in which the servers take turns. Every answer was allowed and patched, "
        "with no warning. The floor is aiohttp on uvloop, which decodes the review with msgspec and answers "
        f"with a fixed patch. The cluster has {FEW} nodes. In the first row a round's reviews repeat "
        f"the pods of {SHARED_LAUNCHES} launches, so they share their look-ups as a large launch does. In "
        f"the last, every {LAUNCH_NODES} reviews are a new launch, which kueue-usher has to look up on the "
        "API server."
    )
    header = (
        "Object",
        "Review",
        "Reviews",
        "Floor",
        "kueue-usher",
        "Times the floor",
        "Kueue",
        "Kueue's times ours",
    )
    new_shapes = write_table(
        "A shape never seen before",
        "CPU per review where no two runs ask for the same amount of memory.",
        ("Object", "Repeated", "New", "Times the repeated"),
        shapes,
    )
    return new_shapes + "\n" + write_table("CPU per review", method, header, rows)


def _compare_shapes(stage, sizes, sample, namespaces):
    def try_with(new_shapes):
        traffic = Traffic(stage, sample, namespaces, new_shapes=new_shapes)
        return lambda: send(stage.ours, traffic.build(sizes.reviews))

    repeated, new = compare(sizes.rounds, {each: try_with(each) for each in (False, True)}).values()
    return (sample.title, in_ms(repeated), in_ms(new), at_most(new / repeated, MAX_OVER_REPEATED))
