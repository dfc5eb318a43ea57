"""From format 2, whose checkpoints are positional lists, to format 3, which names every field."""

from collections.abc import Callable
from typing import Any

from updater.state.state import State
from updater.store.migrations.format2 import changes, charts, experiments, streams, thresholds

type Saved = dict[str, Any]

NO_HISTORY = {"history": 0.0}  # It begins when the config is next declared.


class Upgrade:
    """Follows the settings through the log, since a record means something only under those in force."""

    def __init__(self) -> None:
        self._streams: dict[str, Saved] = {}
        self._alerts: dict[str, Saved] = {}
        self._users: dict[str, Saved | None] = {}

    def checkpoint(self, saved: Saved) -> Saved:
        streams.name_key_lists([saved["streams"], saved["monitors"]])
        waiting, _, serial, dropped = saved["notices"]
        return saved | {
            "streams": [self._stream(*stream) for stream in saved["streams"]],
            "monitors": [self._monitor(*monitor) for monitor in saved["monitors"]],
            "notices": {"waiting": waiting, "serial": serial, "dropped": dropped},
            "past": {"histories": {}, "notices": []},
        }

    def record(self, record: Saved) -> Saved:
        match record:
            case {"type": "Declare"}:
                record["streams"] = [config | NO_HISTORY for config in record["streams"]]
                self._streams |= {config["name"]: config for config in record["streams"]}
                self._alerts = {config["name"]: config for config in record["alerts"]}
            case {"type": "Delta"}:
                record["streams"] = [streams.delta(part, self._streams[part["stream"]]) for part in record["streams"]]
            case {"type": "Decision", "kind": "experiment"}:
                return experiments.decision(record)
            case {"type": "Decision", "kind": "alert"}:
                return (changes if self._alerts[record["name"]]["change"] else thresholds).decision(record)
        return record

    def notes(self, read: Callable[[str], Any], state: State) -> None:
        charts.carry_over(read, state)

    def _stream(self, config: Saved, is_active: bool, data_id: str, born: float, data: Saved) -> Saved:
        self._streams[config["name"]] = config
        data = streams.stream(data, config)
        self._users[config["name"]] = data["increments"] if config["unit"] else None
        return {"config": config | NO_HISTORY, "active": is_active, "data_id": data_id, "born": born, "data": data}

    def _monitor(
        self, kind: str, config: Saved, is_active: bool, generation: int, failure: str | None, data: Saved
    ) -> Saved:
        stream = self._streams[config["stream"]]
        if kind == "experiment":
            data = experiments.experiment(data, self._users.get(config["stream"]), generation)
        else:
            self._alerts[config["name"]] = config
            data = thresholds.any_alert(data)
            data = (changes if config["change"] else thresholds).alert(data, config, stream)
        return {
            "kind": kind,
            "config": config,
            "active": is_active,
            "generation": generation,
            "failure": failure,
            "data": data,
        }
