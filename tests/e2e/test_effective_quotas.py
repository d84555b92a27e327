"""`status.effectiveQuotas`, on CRDs that keep any field: no released Kueue has it yet."""

import pytest

from tests.e2e.submitting import refuse
from tests.harness import Release, eventually, queues
from tests.harness.crds import find_upstream
from tests.harness.manifests import GPU, job

VALUES = {
    "policy": {"defaults": {"queue": "main"}, "localQueues": [{"name": "main", "clusterQueue": "shared"}]}
}


@pytest.mark.skipif(bool(find_upstream("kueue")), reason="the real CRDs drop the field")
def test_a_change_of_status_alone_changes_what_is_refused(cluster, namespace):
    def build_queue(gpus):
        return queues.cluster_queue(flavors={"plain": {GPU: gpus}}, cohortName="all")

    def orchestrate(obj, gpus):
        groups = build_queue(gpus)["spec"]["resourceGroups"]
        cluster.set_status(obj, {"effectiveQuotas": {"resourceGroups": groups}})

    def wait_for_ceiling(gpus):
        eventually(
            lambda: (
                f"more than {gpus} " in refuse(cluster.create, job(gpus=99), namespace, dry_run=True).message
            )
        )
        cluster.create(job(gpus=gpus), namespace, dry_run=True)

    cluster.create(queues.flavor())
    queue = cluster.create(build_queue(4))
    cohort = cluster.create(queues.kueue_object("Cohort", "all", spec={}))
    Release(cluster, VALUES)
    wait_for_ceiling(4)
    orchestrate(queue, 8)
    wait_for_ceiling(8)
    orchestrate(cohort, 2)
    wait_for_ceiling(10)
    cluster.set_status(queue, {"effectiveQuotas": None})
    wait_for_ceiling(6)
