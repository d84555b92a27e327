"""The chart's values."""

from typing import Any, get_args

from msgspec import field

from kueue_usher.policy.model import KindName, Policy, Strict


class Kueue(Strict, kw_only=True):
    namespace: str = "kueue-system"
    config_map: str = "kueue-manager-config"
    priority_classes: dict[str, int] = {}
    cluster_queues: dict[str, Any] = {}


class Webhook(Strict, kw_only=True):
    kinds: list[KindName] | None = None


class Values(Strict, kw_only=True):
    policy: Policy = field(default_factory=Policy)
    kueue: Kueue = field(default_factory=Kueue)
    webhook: Webhook = field(default_factory=Webhook)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds that reach the webhook."""
        return tuple(self.webhook.kinds or get_args(KindName))
