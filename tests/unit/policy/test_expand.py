import msgspec
import pytest

from kueue_usher.policy.model import Values, expand_policy

TAS = {
    "levels": ["example.com/block", "example.com/rack", "kubernetes.io/hostname"],
    "accelerator": "gpu=yes",
}
REMOTE = {"remote": {"workers": [{"name": "east", "kubeconfigSecret": "east"}]}}


def expand(**values):
    policy = msgspec.to_builtins(expand_policy(msgspec.convert(values, Values)))
    policy.pop("trustedUsers", None)
    return policy


def test_a_policy_without_shorthands_is_kept():
    assert expand(policy={"defaults": {"queue": "main"}}) == {"defaults": {"queue": "main"}}


def test_tas_queues_only_what_requests_an_accelerator():
    assert expand(tas=TAS) == {
        "defaults": {
            "enabled": False,
            "queue": "tas",
            "topology": "example.com/rack",
            "topologyMode": "preferred",
        },
        "rules": [{"name": "tas", "match": {"accelerators": "*"}, "enabled": True}],
        "localQueues": [{"name": "tas", "clusterQueue": "tas"}],
    }


@pytest.mark.parametrize(
    ("tas", "level"),
    [
        pytest.param({"levels": ["block", "rack"]}, "rack", id="no-host-level"),
        pytest.param({"levels": ["kubernetes.io/hostname"]}, "kubernetes.io/hostname", id="only-the-host"),
        pytest.param({"topology": "block"}, "block", id="chosen"),
    ],
)
def test_tas_picks_a_level(tas, level):
    assert expand(tas=TAS | tas)["defaults"]["topology"] == level


def test_the_admins_own_policy_comes_before_tas():
    own = {"name": "own", "match": {"namespaces": "dev"}, "enabled": False}
    policy = expand(tas=TAS, policy={"defaults": {"topologyMode": "required"}, "rules": [own]})
    assert policy["defaults"]["topologyMode"] == "required"
    assert [rule["name"] for rule in policy["rules"]] == ["own", "tas"]


def test_remote_adds_its_queue_and_makes_it_the_overflow():
    main = {"name": "main", "clusterQueue": "shared"}
    assert expand(kueue=REMOTE, policy={"defaults": {"queue": "main"}, "localQueues": [main]}) == {
        "defaults": {"queue": "main", "remoteQueue": "remote"},
        "localQueues": [main, {"name": "remote", "clusterQueue": "remote"}],
    }


def test_the_admins_own_remote_queue_is_kept():
    policy = expand(kueue=REMOTE, policy={"defaults": {"remoteQueue": "far"}})
    assert policy["defaults"] == {"remoteQueue": "far"}
