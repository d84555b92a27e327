"""A group stays within the pod sets that Kueue allows, or is told."""

from kueue_usher import keys
from tests.harness.manifests import ours, pod, sky_pod, sky_services
from tests.harness.offline import Offline, configure_kueue


def on_host(place, port, **more):
    manifest = sky_pod("sky", place, hostNetwork=True, **more)
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": port}]
    return manifest


def test_a_launchs_pods_share_a_pod_set_unless_they_differ_in_more_than_ports():
    usher = Offline(objects=sky_services("sky", 3))
    pods = (on_host(0, 1000, cpu=2), on_host(1, 1001), on_host(2, 1002), on_host(2, 2002))
    head, *workers = (usher.create(each, keep=True).annotations[keys.ROLE_HASH_ANNOTATION] for each in pods)
    # Replacements have to get this name from every later release.
    assert workers == ["launch-86f4786d"] * 3
    assert head not in workers


def test_a_group_that_kueue_hashed_is_left_to_it():
    usher = Offline(objects=sky_services("sky", 2))
    head = usher.create(on_host(0, 22, annotations={keys.ROLE_HASH_ANNOTATION: "0a1b2c3d"}), keep=True)
    worker = usher.create(on_host(1, 22))
    assert worker.labels[keys.GROUP_LABEL] == head.labels[keys.GROUP_LABEL]
    assert keys.ROLE_HASH_ANNOTATION not in worker.annotations


def test_a_group_is_told_when_it_passes_the_limit():
    def submit(usher, count):
        group = ours(group="g", group_size=20)
        results = [usher.create(pod(f"p{i}", group, cpu=f"{i + 1}m"), keep=True) for i in range(count)]
        return [(each.allowed, each.reasons) for each in results]

    fine, doubtful, refused = (True, []), (True, ["TooManyPodSets"]), (False, ["TooManyPodSets"])
    assert submit(Offline(), 19) == [fine] * 8 + [doubtful] * 10 + [refused]
    assert submit(configure_kueue(Offline(), ("v1beta1",)), 9) == [fine] * 8 + [refused]


def test_a_skypilot_whose_pods_lack_the_clusters_name_is_told_the_minimum():
    (warning,) = Offline().create(pod(labels={keys.SKYPILOT_OLD_CLUSTER_LABEL: "sky"})).warnings
    assert "SkyPilot 0.14 or later" in warning
