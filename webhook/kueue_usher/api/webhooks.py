"""A MutatingWebhookConfiguration: which requests the API server sends to whom."""

from msgspec import structs

from kueue_usher.api.meta import LabelSelector, Model, Object

PROBE_ENTRY = "probe.kueue-usher.io"
# Of our configuration. No submission is sent to these.
SIDE_ENTRIES = (PROBE_ENTRY, "admit.kueue-usher.io", "stop.kueue-usher.io")


class ServiceRef(Model, frozen=True):
    namespace: str = ""
    name: str = ""


class WebhookClientConfig(Model, frozen=True):
    service: ServiceRef = ServiceRef()  # Empty where the entry has a URL.
    ca_bundle: bytes = b""


class RuleWithOperations(Model, frozen=True):
    resources: tuple[str, ...] = ()


class MutatingWebhook(Model, frozen=True):
    name: str
    client_config: WebhookClientConfig = WebhookClientConfig()
    failure_policy: str = "Fail"
    namespace_selector: LabelSelector = LabelSelector()
    rules: tuple[RuleWithOperations, ...] = ()


class MutatingWebhookConfiguration(Object, frozen=True):
    webhooks: tuple[MutatingWebhook, ...] = ()  # Less our `SIDE_ENTRIES`.

    def __post_init__(self) -> None:
        structs.force_setattr(
            self, "webhooks", tuple(it for it in self.webhooks if it.name not in SIDE_ENTRIES)
        )

    @property
    def is_kueue(self) -> bool:
        # Helm puts a release's name in front, and JobSet and LWS use some of the same entry names.
        return self.metadata.name.endswith("kueue-mutating-webhook-configuration") or any(
            each.name == "mworkload.kb.io" for each in self.webhooks
        )
