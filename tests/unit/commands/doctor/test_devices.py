"""An accelerator's `deviceClass` against Kueue's configuration."""

import pytest

from kueue_usher.api.inventory import DeviceFacts
from kueue_usher.commands.doctor.checks import run_check
from tests.unit.commands.doctor.builders import build_facts, node

POLICY = {"accelerators": {"H100": {"deviceClass": "gpu.nvidia.com"}}}


def mapping(name="nvidia.com/gpu"):
    return {"resources": {"deviceClassMappings": [{"name": name, "deviceClassNames": ["gpu.nvidia.com"]}]}}


CASES = {
    "mapped": (mapping(), True, "ok", ""),
    "missing": ({}, True, "fault", "{name: nvidia.com/gpu, deviceClassNames: [gpu.nvidia.com]}"),
    "another name": (mapping("gpus"), True, "fault", "set the entry's resource to gpus"),
    "gate off": (
        mapping() | {"featureGates": {"KueueDRAIntegration": False}},
        True,
        "fault",
        "never admitted",
    ),
    "old Kueue": ({}, False, "fault", "run outside the quota"),
    "unknown Kueue": (mapping(), None, "not-made", "cannot tell"),
}


@pytest.mark.parametrize(("config", "is_recent", "status", "text"), CASES.values(), ids=CASES)
def test_a_class_must_be_counted_as_its_entrys_resource(config, is_recent, status, text):
    facts = build_facts(POLICY, config=config)
    facts.view.devices = DeviceFacts(is_kueue_recent=is_recent)
    result = run_check("accelerator-flavors", facts)
    assert result.status == status
    assert text in " ".join([result.detail, *(f"{each.message} {each.fix}" for each in result.findings)])


def test_the_nodes_of_a_class_need_not_offer_its_resource():
    assert run_check("accelerator-nodes", build_facts(POLICY, nodes=[node(gpus="0")])).status == "ok"
