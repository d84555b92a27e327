"""The manual's commands do what its pages say. manual.py has the shell that they are typed into."""

import json

import pytest

from kueue_usher import keys
from tests.docs.pages import find_block, list_blocks
from tests.e2e.manual import assert_image_is_named, follows, list_unfollowed_pages, opt_in, wait_for_queue
from tests.e2e.scheduling import add_gpu_nodes, list_racks, wait_for_nodes
from tests.harness import ApiError, Release, eventually, queues
from tests.harness.manifests import job, ours
from tests.unit.certs.builders import build_own_data, sign
from tests.unit.commands.discover.nodes import CLUSTERS, SECOND_RESERVATION


@follows("README.md")
def test_the_readme_gets_a_job_queued(cluster, shell, own_queues):
    shell.follow()
    assert wait_for_queue(cluster, "main").labels[keys.PRIORITY_LABEL] == "low"
    assert_image_is_named(shell.release)


@follows("docs/install.md")
def test_from_the_nodes_to_a_first_run_and_back(cluster, shell):
    for node in CLUSTERS["gke"]:
        cluster.create(node)
    assert 'got queue "main"' in shell.follow(through="doctor")
    shell.follow(through="runs")
    assert cluster.get("Job", "hello", "research").labels[keys.QUEUE_LABEL] == "main"
    if cluster.can_check("kueue"):
        eventually(lambda: "job/hello" in shell.type("kueue-usher runs -n research"))
    cluster.delete("Job", "hello", "research")

    cluster.create(*SECOND_RESERVATION)
    assert "- name: reserved\n" in shell.type("kueue-usher discover")
    planned = shell.follow(through="plan")
    assert planned.startswith("ClusterQueue main is changed\n  H100/reserved-r2: 0 -> 8\n\n")
    shell.follow(through="helm upgrade")
    assert_image_is_named(shell.release)

    own = cluster.create(queues.cluster_queue("own"))
    cluster.create(queues.local_queue("own", own.name), "serving")
    shell.follow(through="helm uninstall")
    wait_for_queue(cluster, None)
    assert cluster.find("ClusterQueue", "main")
    shell.follow()
    left = [each.name for kind in ("ClusterQueue", "Topology", "LocalQueue") for each in cluster.list(kind)]
    assert left == ["own", "own"]


@follows("docs/commands.md")
def test_explaining_a_file_and_a_chart(cluster, shell):
    values, train = (
        find_block("docs/commands.md", "yaml"),
        find_block("docs/submitters/other-kinds.md", "yaml"),
    )
    shell.write("values.yaml", values)
    shell.write("train.yaml", train.replace("metadata:\n", "metadata:\n  namespace: vision-production\n"))
    (shell.folder / "my-app" / "templates").mkdir(parents=True)
    shell.write("my-app/Chart.yaml", "{apiVersion: v2, name: my-app, version: 1.0.0}")
    shell.write("my-app/templates/job.yaml", json.dumps(job(), indent=1))
    cluster.ensure_namespace("vision-production")
    cluster.namespaces.append("vision-production")
    for name in ("research", "vision-production"):
        opt_in(cluster, name)
    Release(cluster, values)
    assert "vision-production/train: patched" in shell.follow(through="explain")
    assert "vision-production/train: patched" in shell.follow(through="--values")
    assert "research/run: patched" in shell.follow(through="helm template")


@follows("docs/topology.md")
def test_the_guides_lws_gets_a_rack_for_each_replica(cluster, shell):
    add_gpu_nodes(cluster, {"a": 2, "b": 2}, {"nvidia.com/gpu.present": "true"})
    shell.write("values.yaml", find_block("docs/topology.md", "yaml", "image:"))
    shell.write("llm.yaml", find_block("docs/topology.md", "yaml", "apiVersion:"))
    shell.follow()
    assert cluster.get("LeaderWorkerSet", "llm", "serving").labels[keys.QUEUE_LABEL] == "tas"
    if cluster.can_check("kueue", "lws"):
        replicas = (f"leaderworkerset.sigs.k8s.io/group-index={index}" for index in range(2))
        racks = [list_racks(wait_for_nodes(cluster, "serving", 3, replica)) for replica in replicas]
        assert racks in ([{"a"}, {"b"}], [{"b"}, {"a"}])


@follows("docs/multikueue.md")
def test_one_cluster_plays_the_worker_and_then_the_manager(cluster, shell):
    cluster.remove_namespace("research")
    shell.follow(through="label namespace")
    eventually(lambda: cluster.find("LocalQueue", "remote", "research"))
    assert_image_is_named(shell.release)

    shell.release.uninstall()
    cluster.remove_namespace("research")
    cluster.namespaces.append("research")
    shell.write("east.kubeconfig", "{}")
    assert shell.follow(through="get jobs").count("train-") == 3
    assert_image_is_named(shell.release)
    shell.follow()
    cluster.delete("Secret", "east-kubeconfig", "kueue-system")


@follows("docs/security.md")
def test_rotating_the_ca_and_bringing_your_own(cluster, shell, installed):
    def read_bundle():
        return installed.find("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"].get("caBundle")

    def count_switches():
        return sum("serving certificate" in line["message"] for line in installed.read_logs())

    first = read_bundle()
    shell.follow(through="delete secret")
    eventually(lambda: count_switches() == 2, 60)
    both = read_bundle()
    shell.follow(through="patch")
    last = eventually(read_bundle)
    assert last != first
    assert len(last) < len(both)
    wait_for_queue(cluster, "main")

    service = f"{installed.find('Service').name}.{installed.namespace}.svc"
    for name, pem in build_own_data(sign(ca=True), names=[service]).items():
        shell.write(name, pem.decode())
    shell.follow()
    installed.roll()
    assert read_bundle() != last
    wait_for_queue(cluster, "main")
    cluster.delete("Secret", "usher-tls", installed.namespace)


@follows("docs/troubleshooting.md")
def test_finding_a_refusal_and_switching_the_webhook_off(cluster, shell, installed):
    with pytest.raises(ApiError):
        cluster.create(job(labels=ours(queue="mian")), "research")
    eventually(lambda: cluster.list("Event", "research"))
    assert "QueueMissing" in shell.follow(through="get events")

    shell.follow(through="label namespace")
    wait_for_queue(cluster, None)
    opt_in(cluster, "research")
    wait_for_queue(cluster, "main")
    shell.follow(through="delete mutatingwebhookconfiguration")
    wait_for_queue(cluster, None)
    shell.follow()
    wait_for_queue(cluster, "main")


@follows("docs/queues.md")
def test_a_namespace_names_its_cluster_queue(cluster, shell, installed):
    shell.follow()
    eventually(lambda: cluster.get("LocalQueue", "main", "research")["spec"]["clusterQueue"] == "vision", 60)


@pytest.mark.parametrize("page", list_unfollowed_pages())
def test_any_other_pages_commands_succeed_on_an_installation(shell, installed):
    shell.follow()


def test_the_api_server_accepts_every_manifest(cluster):
    blocks = [text for text in list_blocks("yaml").values() if text.startswith("apiVersion:")]
    manifests = "---\n".join(text for text in blocks if "argoproj.io" not in text)  # Argo is not installed.
    cluster.ensure_namespace("serving")
    cluster.namespaces.append("serving")
    created = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f-", input=manifests)
    assert created.stdout.count("created") == manifests.count("\nkind:")
