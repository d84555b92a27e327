"""The parts of Kueue's own configuration that change what it admits."""

from msgspec import field

from kueue_usher.objects.meta import LabelSelector, Model
from kueue_usher.objects.quantity import Quantity

CONFIG_KEY = "controller_manager_config.yaml"


class Integrations(Model, frozen=True):
    frameworks: tuple[str, ...] = ()
    external_frameworks: tuple[str, ...] = ()
    pod_options: dict[str, object] = {}  # Selectors by which older releases leave some pods alone.


class Transformation(Model, frozen=True):
    input: str
    strategy: str = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class DeviceClassMapping(Model, frozen=True):
    name: str = ""
    device_class_names: tuple[str, ...] = ()
    sources: tuple[Model, ...] = ()


class ResourceConfig(Model, frozen=True):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    quota_check_strategy: str = ""
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()


class KueueConfig(Model, frozen=True):
    integrations: Integrations = field(default_factory=Integrations)
    resources: ResourceConfig = field(default_factory=ResourceConfig)
    feature_gates: dict[str, bool] = {}
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None

    def integrates(self, framework: str) -> bool:
        own, external = self.integrations.frameworks, self.integrations.external_frameworks
        return framework in (own or ("batch/job",)) or framework in external

    def allows(self, gate: str) -> bool:
        """Whether a feature gate that is on by default has been left on."""
        return self.feature_gates.get(gate, True)
