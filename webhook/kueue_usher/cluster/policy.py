"""The policy in force: the last good one that the ConfigMap held."""

import asyncio
import logging
import time
from collections.abc import Callable

from kueue_usher.api.meta import ConfigMap
from kueue_usher.documents import InputError
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_config_map

log = logging.getLogger(__name__)

CHART_SELECTOR = "app.kubernetes.io/name=kueue-usher"
UPGRADE_SECONDS = 10  # Helm writes the policy first, and then the Kueue objects that it calls for.


class PolicyHolder:
    def __init__(self, namespace: str, name: str, on_change: Callable[[], None]) -> None:
        self.current: CompiledPolicy | None = None
        self.data: dict[str, str] = {}  # Of the ConfigMap that `current` came from.
        self.resource_version = ""  # Likewise.
        self.is_valid = False  # Whether that is the ConfigMap as it stands.
        self.changed = asyncio.Event()  # Set by each `load`, valid or not.
        self.errors = 0
        self.namespace = namespace
        self.name = name
        self._on_change = on_change
        self._caught_up_at = 0.0

    def is_ahead(self) -> bool:
        """Whether the Kueue objects that the policy calls for may still be on their way."""
        return time.monotonic() < self._caught_up_at

    def load(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        self.changed.set()
        try:
            if new is None:
                raise InputError(self.name, "the ConfigMap was deleted; run helm upgrade to restore it")
            if not (old and self.is_valid and old.data == new.data):
                was, self.current = self.current, CompiledPolicy(parse_config_map(new.data), self.namespace)
                if was and _list_supply(was) != _list_supply(self.current):
                    self._caught_up_at = time.monotonic() + UPGRADE_SECONDS
        except Exception as error:  # Even a bug: every replica reads this, and all would crash at once.
            self.is_valid = False
            self.errors += 1
            outcome = "the last good one stays" if self.current else "its last good copy is needed"
            is_bug = not isinstance(error, ValueError)
            log.error("the policy is invalid, so %s: %s", outcome, error, exc_info=is_bug)
            return
        self.is_valid, self.data, self.resource_version = True, new.data, new.metadata.resource_version
        log.info("the policy of resourceVersion %s is in force", self.resource_version)
        self._on_change()

    def fall_back(self, data: dict[str, str], resource_version: str) -> None:
        """Put an earlier version of the ConfigMap in force. The policy still counts as invalid."""
        try:
            self.current = CompiledPolicy(parse_config_map(data), self.namespace)
        except Exception as error:
            is_bug = not isinstance(error, ValueError)
            log.error("the copy of the last good policy is invalid too: %s", error, exc_info=is_bug)
            return
        self.data, self.resource_version = data, resource_version
        log.error(
            "ConfigMap %s is invalid or missing, so the last good policy, of resourceVersion %s, is in force",
            self.name,
            resource_version,
        )
        self._on_change()


def _list_supply(policy: CompiledPolicy) -> tuple[object, ...]:
    """The values of which the chart makes Kueue's objects."""
    return policy.values.kueue, policy.values.tas, policy.values.policy.accelerators
