"""Checks that Kueue charges an accelerator's claims to the resource that its quota is of."""

from collections.abc import Iterator

from kueue_usher.capacity.claims import GATE, Treatment, find_mapping, find_treatment
from kueue_usher.doctor.diagnosis import Diagnosis, fault
from kueue_usher.doctor.facts import Facts, UnknownError, need
from kueue_usher.doctor.kueue import need_config


def check_device_classes(facts: Facts) -> Iterator[Diagnosis]:
    entries = [each for each in need(facts.policy).catalog.entries.values() if each.device_class]
    if not entries:
        return
    need_config(facts)
    view = facts.need_view()
    for entry in entries:
        mapping = find_mapping(view, entry.device_class)
        if not mapping:
            yield fault(
                f"Kueue has no mapping for DeviceClass {entry.device_class}, so it cannot count its claims",
                f"add {{name: {entry.resource}, deviceClassNames: [{entry.device_class}]}} to "
                "resources.deviceClassMappings in Kueue's configuration, and restart Kueue",
            )
        elif mapping.name != entry.resource:
            yield fault(
                f"Kueue counts DeviceClass {entry.device_class} as {mapping.name}, "
                f"but the quota of accelerator {entry.name} is of {entry.resource}",
                f"set the entry's resource to {mapping.name}, or rename the mapping and restart Kueue",
            )
    treatment = find_treatment(view)
    if treatment is Treatment.UNKNOWN:
        raise UnknownError(
            "cannot tell whether Kueue counts claims: that takes 0.18 or a feature gate, "
            "and permission to get the CustomResourceDefinition of Workloads"
        )
    if treatment is not Treatment.COUNTED:
        effect = "run outside the quota" if treatment is Treatment.IGNORED else "are never admitted"
        yield fault(
            f"Kueue does not count claims, so workloads with one {effect}",
            f"use Kueue 0.18 or later, with the feature gate {GATE} on",
        )
