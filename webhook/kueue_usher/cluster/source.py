"""Where a review gets its facts: a live cluster, or files that stand for one."""

from collections.abc import Sequence
from typing import Protocol

from kueue_usher.api.view import Ref, View
from kueue_usher.jobs.groups import GroupFacts, GroupKey
from kueue_usher.policy.compiled import CompiledPolicy


class Source(Protocol):
    """A deadline is a `time.monotonic()`. No method raises because the cluster is away."""

    @property
    def policy(self) -> CompiledPolicy: ...

    @property
    def view(self) -> View: ...

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        """Return facts that were just read, or are being read, if they are good enough for this pod."""

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        """Return facts that are no older than this call, or None if they cannot be had."""

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        """Return the view with those of these objects that do exist, and the ones that could not be read.

        The reads count against the limit of `namespace`.
        """
