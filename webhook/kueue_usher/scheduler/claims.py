"""What Kueue makes of a pod's claims on devices."""

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from kueue_usher.api.inventory import DeviceRequest, ExactRequest
from kueue_usher.api.kueue import DeviceClassMapping
from kueue_usher.api.pods import PodSpec
from kueue_usher.api.view import View
from kueue_usher.scheduler.demand import ONE

GATE = "KueueDRAIntegration"
EARLY_GATE = "DynamicResourceAllocation"  # Off by default, up to 0.17.
REJECTING_GATE = "KueueDRARejectWorkloadsWhenDRADisabled"


class Treatment(Enum):
    COUNTED = auto()
    IGNORED = auto()  # The pods run, and their devices are outside the quota.
    REJECTED = auto()  # No Workload with a claim is admitted.
    UNKNOWN = auto()


class Claimed(NamedTuple):
    """What one pod's claims come to."""

    classes: tuple[str, ...] = ()
    devices: tuple[tuple[str, int], ...] = ()  # As Kueue charges them: by resource, in thousandths.
    exact: bool = True  # False: Kueue may charge otherwise.
    lacks_template: bool = False


def find_treatment(view: View) -> Treatment:
    if not (config := view.kueue_config):
        return Treatment.UNKNOWN
    if config.feature_gates.get(EARLY_GATE):
        return Treatment.COUNTED
    is_recent = view.devices.is_kueue_recent if "v1beta2" in view.kueue_versions else False
    if is_recent or GATE in config.feature_gates:
        if config.allows(GATE):
            return Treatment.COUNTED
        return Treatment.REJECTED if config.allows(REJECTING_GATE) else Treatment.IGNORED
    # Whoever wrote mappings for an old release may have set its gate by a flag.
    if is_recent is None or config.resources.device_class_mappings:
        return Treatment.UNKNOWN
    return Treatment.IGNORED


def find_mapping(view: View, device_class: str) -> DeviceClassMapping | None:
    mappings = view.config.resources.device_class_mappings
    return next((each for each in mappings if device_class in each.device_class_names), None)


def list_requests(view: View, namespace: str, spec: PodSpec) -> Iterator[tuple[str, DeviceRequest]]:
    """Yield the requests of the templates that are known, each with its template's name."""
    for name in spec.claim_templates:
        if template := view.devices.templates.get(f"{namespace}/{name}"):
            yield from ((name, each) for each in template.spec.spec.devices.requests)


def find_unsupported(request: DeviceRequest) -> str:
    """Name the field for which Kueue never admits this request."""
    if request.first_available:
        return "firstAvailable"
    exact: ExactRequest = request.exactly or request
    if exact.admin_access:
        return "adminAccess"
    return "allocationMode: All" if exact.allocation_mode == "All" else ""


def count_claims(view: View, namespace: str, spec: PodSpec, intended: Mapping[str, str]) -> Claimed:
    """`intended` has the resource of each class, for when Kueue's own mappings are not known.

    Every claim counts in full, whether one container uses it, several or none.
    """
    treatment = find_treatment(view)
    is_mapping_known = view.kueue_config is not None and not view.devices.is_config_assumed
    lacks_template = not all(view.devices.templates.get(f"{namespace}/{it}") for it in spec.claim_templates)
    counts: Counter[str] = Counter()
    for _, request in list_requests(view, namespace, spec):
        each = request.exactly or request
        counts[each.device_class_name] += max(each.count, 1)
    del counts[""]
    if treatment is Treatment.IGNORED:
        return Claimed(tuple(counts), lacks_template=lacks_template)
    devices: Counter[str] = Counter()
    exact = treatment is Treatment.COUNTED and not lacks_template
    for name, count in counts.items():
        mapping = find_mapping(view, name)
        # With `sources`, the charge is a property of the devices that match, such as their memory.
        if mapping and not mapping.sources:
            devices[mapping.name] += count * ONE
        elif not is_mapping_known and name in intended:
            devices[intended[name]] += count * ONE
        else:
            exact = False
    return Claimed(tuple(counts), tuple(devices.items()), exact, lacks_template)
