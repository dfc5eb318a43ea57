"""Learned priors in words, from what `status` says of them."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from updater.cli.options import open_client
from updater_client import UpdaterError

if TYPE_CHECKING:
    from updater.config import Config

LISTED = 10


def learned_lines(report: Mapping[str, Any]) -> list[str]:
    lines = []
    for prior in report["priors"][:LISTED]:
        whose = "".join(f"{label}={value!r}: " for label, value in prior["labels"].items())
        mean = "" if isinstance(prior["mean"], list) else f", mean {prior['mean']:.4g}"
        lines.append(f"{whose}{prior['text']}{mean}, from {prior['keys']:,} keys")
    if len(report["priors"]) > LISTED:
        lines.append(f"and {len(report['priors']) - LISTED:,} more; `updater status --json` has them all")
    each = f" of one {' and '.join(report['learned_by'])}" if report["learned_by"] else ""
    return lines or [f"still the default, until {report['fewest_keys']} keys{each} have data"]


def explain_learned(
    config: Config, defaults: Mapping[str, list[str]], key: str | None, server_key: str | None
) -> dict[str, list[str]]:
    """For each stream that learns: what its prior is now, and what `defaults` says of the one that it starts from."""
    learners = {name: stream.learned_by for name, stream in config.streams.items() if stream.learned_by is not None}
    running = _running_streams(config, key, server_key) if learners else None
    explained = {}
    for name, by in learners.items():
        report = (running or {}).get(name, {}).get("prior")
        if running is None:
            now = [f"not known, as no daemon with this state answers at {config.daemon.serve}"]
        elif report is None or tuple(report["learned_by"]) != by:
            now = ["nothing yet, as the daemon has other settings for this stream"]
        else:
            now = learned_lines(report)
        explained[name] = [
            "learned from the keys" + (f" of each {' and '.join(by)}" if by else "") + ", with 5% kept weak",
            *(f"now: {line}" for line in now),
            *(f"without enough keys: {line}" for line in defaults[name]),
        ]
    return explained


def _running_streams(config: Config, key: str | None, server_key: str | None) -> dict[str, Any] | None:
    """The status of the streams, if the config's daemon is running."""
    endpoint = re.sub(r"^tcp://(\*|0\.0\.0\.0|lo):", "tcp://127.0.0.1:", config.daemon.serve)
    try:
        with open_client(endpoint, key, server_key) as client:
            status = client.status()
    except UpdaterError:
        return None
    streams: dict[str, Any] = status["streams"]
    return streams if status["state_dir"] == config.daemon.state_dir else None
