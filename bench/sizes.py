"""How much each section does."""

from typing import NamedTuple


class Sizes(NamedTuple):
    rounds: int = 7
    reviews: int = 1000  # In a round, for each object and server.
    new_launches: int = 32  # In a round.
    created_pods: int = 300  # For each object and kind of admission.
    other_pods: int = 2000  # In the namespace of a launch.
    launch_nodes: int = 512
    sweep_launches: int = 500
    namespaces: int = 5000
    nodes: int = 5000
    rules: int = 200
    starts: int = 3
    soak_reviews: int = 500_000
    soak_readings: int = 10
    workloads: int = 10_000
    watch_seconds: int = 20


FULL = Sizes()
QUICK = Sizes(
    rounds=2,
    reviews=40,
    new_launches=3,
    created_pods=8,
    other_pods=10,
    launch_nodes=24,
    sweep_launches=5,
    namespaces=30,
    nodes=80,
    starts=1,
    soak_reviews=480,
    soak_readings=3,
    workloads=200,
    watch_seconds=2,
)
