"""What the daemon tells its operator: the log, and systemd."""

import json
import logging
import os
import socket
import sys
import time
from contextlib import suppress

from updater.ingest.delta import Delta, Rejections, add_rejections
from updater.state import records
from updater_client.errors import printable

log = logging.getLogger("updater")
REJECTIONS_EVERY_S = 10.0
NOTICES_LOGGED = 20  # in that same time


class Formatter(logging.Formatter):
    """Writes a log record as plain text or as JSON, with its time in UTC."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        level = record.levelname.lower()
        message = record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {"time": moment, "level": level, "message": message}
            return json.dumps(fields | {"trace": trace} if trace else fields)
        return f"{moment} {level} {printable(message)}\n{trace}".rstrip()


def log_to_stderr(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(as_json=log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)


class Digest:
    """Keeps the log short under a flood of rejections or alerts: one line sums up each period."""

    def __init__(self) -> None:
        self._rejected: Rejections = {}
        self._notices = 0
        self._due = 0.0

    def hear(self, record: records.AnyRecord) -> None:
        if isinstance(record, Delta):
            add_rejections(self._rejected, record.rejected)
            for part in record.streams:
                add_rejections(self._rejected, {f"{part.stream} {reason}": it for reason, it in part.rejected.items()})
        elif isinstance(record, records.Decision) and record.notice:
            self._notices += 1
            if self._notices <= NOTICES_LOGGED:
                text = record.notice.get("text") or record.notice.get("reason")
                log.info("%s %s: %s", record.kind, record.name, text)

    def write(self, at_once: bool = False) -> None:
        if not (self._rejected or self._notices) or not (at_once or time.monotonic() >= self._due):
            return
        if self._rejected:
            worst = sorted(self._rejected.items(), key=lambda item: -item[1].count)
            causes = "; ".join(f"{it.count:,} {reason}: {it.example}" for reason, it in worst[:3])
            total = sum(it.count for _, it in worst)
            more = "; see `updater status`" if len(worst) > 3 else ""
            log.warning("rejected %s: %s%s", f"{total:,}", causes, more)
        if self._notices > NOTICES_LOGGED:
            log.info("and %d more alerts and verdicts", self._notices - NOTICES_LOGGED)
        self._rejected = {}
        self._notices = 0
        self._due = time.monotonic() + REJECTIONS_EVERY_S


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
