"""One JSON object a line on standard error. Users' text stays inside its string, and is escaped."""

import logging
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from kueue_usher.admission.answer import Answer, Reviewed
from kueue_usher.admission.review import Request
from kueue_usher.text import make_json_printable

log = logging.getLogger("kueue_usher.review")
MAX_NAME = 320

_encode = msgspec.json.Encoder().encode_lines


def configure_logging(level: str) -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_JsonHandler()], force=True)
    for package in ("kueue_usher", "kueue_usher_certs"):
        logging.getLogger(package).setLevel(level.upper())
    logging.captureWarnings(True)


def log_reviews(batch: Sequence[Reviewed]) -> None:
    """Log the decision, never the object. A LogRecord would cost as much as deciding, so there is none."""
    if log.isEnabledFor(logging.INFO):
        now = datetime.now(UTC)
        _write([_describe_review(now, *each) for each in batch])


def _describe_review(now: datetime, request: Request, answer: Answer, seconds: float) -> dict[str, Any]:
    decision = answer.decision
    line: dict[str, Any] = {
        "time": now,
        "level": "info",
        "message": "review",
        "uid": request.uid[:MAX_NAME],
        "operation": request.operation[:MAX_NAME],
        "kind": request.kind.kind[:MAX_NAME],
        "namespace": request.namespace[:MAX_NAME],
        "name": (answer.workload.name if answer.workload else request.name)[:MAX_NAME],
        "user": request.user_info.username[:MAX_NAME],
        "outcome": answer.outcome,
        "microseconds": int(seconds * 1e6),
    }
    if request.dry_run:
        line["dryRun"] = True
    if decision.edit:
        line["decision"] = decision.edit
    if decision.untouched:
        line["untouched"] = decision.untouched
    if decision.problems:
        line["problems"] = [{"reason": each.reason, "message": each.text} for each in decision.problems[:10]]
    return line


class _JsonHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "logger": record.name,
        }
        if record.exc_info:
            line["exception"] = (
                logging.Formatter().formatException(record.exc_info).encode(errors="replace").decode()
            )
        _write([line])


def _write(lines: list[dict[str, Any]]) -> None:
    try:
        sys.stderr.buffer.write(make_json_printable(_encode(lines)))
        sys.stderr.buffer.flush()
    except OSError:
        return  # A full disk is no reason to refuse a pod.
