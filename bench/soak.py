"""Resident memory over a long run of reviews."""

from bench.load import send
from bench.report import at_most, write_table
from bench.samples import SAMPLES
from bench.scale import MAX_SMALL_MIB, SMALL_NAMESPACES
from bench.stage import set_stage
from bench.traffic import Traffic

MAX_GROWTH_PERCENT = 5
BATCH = 2500  # Of one object. A batch is built before it is sent.


def run(sizes):
    share = sizes.soak_reviews // sizes.soak_readings // len(SAMPLES)
    with set_stage() as stage:
        namespaces = stage.make_namespaces(SMALL_NAMESPACES)
        traffic = [Traffic(stage, sample, namespaces) for sample in SAMPLES]
        readings = [(0, stage.ours.read_resident_mib())]
        for _ in range(sizes.soak_readings):
            for sent in range(0, share, BATCH):
                for each in traffic:
                    send(stage.ours, each.build(min(BATCH, share - sent)))
            reviews = int(stage.release.read_metric("usher_reviews_total"))
            readings.append((reviews, stage.ours.read_resident_mib()))

    warm, last = readings[1], readings[-1]
    rows = [(f"{reviews:,}", f"{mib:.1f} MiB") for reviews, mib in readings]
    rows += [
        ("Highest", at_most(max(mib for _, mib in readings), MAX_SMALL_MIB, " MiB", 1)),
        (f"Growth after {warm[0]:,}", at_most(100 * (last[1] / warm[1] - 1), MAX_GROWTH_PERCENT, "%", 1)),
    ]
    method = (
        "One replica on a small cluster reviews the four objects in equal shares, and counts them itself."
    )
    return write_table("Memory over time", method, ("Reviews", "Resident memory"), rows)
