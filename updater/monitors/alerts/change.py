"""An alert on a change of level. Each group's closed steps go to the detector, and its incidents become notices.

- With a direction, the detector still follows both. So the end of a dip is a return, and not a rise.
- Without `category`, each category's share is a series. A group is firing while any of them has an incident.
- History goes to the detector like live data, but fires nothing. An incident that outlasts it is then reported.
"""

import math

import numpy as np

from updater.arrays.types import Array, Flags, Floats, Ints
from updater.clock import moment_text
from updater.config import AlertConfig
from updater.inference.detection import changes, cycles, incidents
from updater.inference.detection.incidents import Turn
from updater.monitors.alerts import wording
from updater.monitors.alerts.base import Notice
from updater.monitors.alerts.groups import Columns
from updater.monitors.alerts.standing import Standing, State
from updater.monitors.alerts.steps import Closed
from updater.monitors.alerts.stepwise import LONG_SILENCE, LONGEST_WAIT_S, StepwiseAlert

FEWEST_EVENTS = 10  # of a group whose silence is timed; after fewer, no silence would amount to a change
LEARNING_STEPS = 20  # With fewer, hardly any change can be told from noise.
SUSPICIOUS = 2 * changes.LARGEST_SCORE  # As much evidence as two steps can give is worth mentioning.
OUTDATED_S = 86_400.0  # What history shows of a time longer ago than this says nothing about the present.


class ChangeAlert(StepwiseAlert):
    """Fires when a group's level changes, and resolves when it returns or has become the new normal."""

    sealed = ("series", "incidents")

    def columns(self) -> Columns:
        return {
            **super().columns(),
            "series": ((changes.SERIES, (self.width,)), 0),
            "incidents": ((incidents.INCIDENT, (self.width,)), 0),
            "has_settled": (bool, 0),  # some part of what is firing has ended without a return
        }

    def resume(self, rows: Ints, skipped_s: Floats) -> None:
        groups = self.groups
        has_incident = groups["incidents"]["is_open"][rows].any(axis=1)
        spacing_s = changes.spacing(groups["series"][rows, 0])
        is_outdated = skipped_s > np.maximum(OUTDATED_S, LONG_SILENCE * spacing_s)
        self.forget_level(rows[is_outdated | has_incident & (skipped_s > 2 * spacing_s)])

    def forget_level(self, rows: Ints) -> None:
        """Drop what history said of the level of these groups, unless they are firing. They keep their cycles."""
        rows = rows[~self.groups["firing"][rows]]
        with self.groups.writing("series", rows) as series:
            changes.set_level(series, rows)
        self.groups.put("incidents", rows, 0)
        self.groups["ended"][rows] = -math.inf  # With `per`, the step at hand then only starts the clock again.

    def longest_wait_s(self, rows: Ints) -> Floats:
        groups = self.groups
        has_incident = groups["incidents"]["is_open"][rows, 0]
        has_cycle = groups["series"]["cycle"]["period"][rows, 0] > 0
        is_timed = has_incident | (groups["series"]["y"][rows, 0] >= FEWEST_EVENTS)
        return np.where(is_timed, np.where(has_incident | has_cycle, LONGEST_WAIT_S, math.inf), math.nan)

    def follow(self, rows: Ints, closed: Closed, end: Floats) -> None:
        groups, width = self.groups, self.width
        steps = changes.Steps(closed.y.ravel(), *(column.repeat(width) for column in (closed.t, closed.began, end)))
        threshold = changes.THRESHOLD + math.log(width)
        bounded = self.stream.family.bounded
        with groups.editing("series", rows) as series, groups.editing("incidents", rows) as own:
            turns = incidents.follow(series.ravel(), own.ravel(), steps, bounded, threshold, self.config.hold)
        # Steps that are gone through again after a crash have been told of already.
        matters = (groups["firing"][rows] | own["is_open"].any(axis=1)) & (end > groups["told"][rows])
        if matters.any():
            turns = turns.reshape(-1, width)[matters]
            self._fire(rows[matters], end[matters], turns)
            self._resolve(rows[matters], end[matters], turns)

    def is_reportable(self, own: Array) -> Flags:
        """Which of these incidents are open, and go in a direction that is watched."""
        return np.asarray(own["is_open"] & self._is_watched(own["shift"]))

    def _is_watched(self, shift: Array) -> Flags:
        ignored = {"up": -1, "down": 1}.get(str(self.config.change))
        return np.asarray(np.sign(shift) != ignored)

    def _fire(self, rows: Ints, end: Floats, turns: Ints) -> None:
        groups = self.groups
        is_live = ~self.is_history(rows)
        rows = rows[is_live]
        end = end[is_live]
        turns = turns[is_live]
        own = groups["incidents"][rows]
        is_firing = groups["firing"][rows][:, None]
        own["is_open"] &= is_firing | (end[:, None] - own["found_at"] < OUTDATED_S)
        groups.put("incidents", rows, own)
        # One category's change moves the others' shares too, so a group that is firing needs more to fire again.
        is_worse = ((turns == Turn.OPENED) | (turns == Turn.WORSENED)) & (np.abs(own["shift"]) >= incidents.SEVERE)
        is_worse &= (turns == Turn.WORSENED) | (own["changed_at"] >= groups["told"][rows][:, None])
        is_news = self.is_reportable(own) & np.where(is_firing, is_worse, own["score"] == 0)
        fires = np.flatnonzero(is_news.any(axis=1))
        if not len(fires):
            return
        largest = np.where(is_news, np.abs(own["shift"]), -1)[fires].argmax(axis=1)
        details = [
            self._firing_details(own[place, series], series) for place, series in zip(fires, largest, strict=True)
        ]
        self.tell(rows[fires], "firing", end[fires], details)

    def _firing_details(self, incident: Array, series: int) -> tuple[Notice, str]:
        fields: Notice = {name: float(incident[name]) for name in ("changed_at", "before", "after")}
        if self.width > 1:
            fields["category"] = self.stream.family.categories[series]
        way = "rose" if fields["after"] > fields["before"] else "fell"
        levels = f"from {self.shown(fields['before'])} to {self.shown(fields['after'])}"
        return fields, f"{way} {levels} at about {moment_text(fields['changed_at'])}"

    def _resolve(self, rows: Ints, end: Floats, turns: Ints) -> None:
        groups = self.groups
        is_firing = groups["firing"][rows]
        groups["has_settled"][rows] |= is_firing & (turns == Turn.SETTLED).any(axis=1)
        resolves = is_firing & ~self.is_reportable(groups["incidents"][rows]).any(axis=1)
        if not resolves.any():
            return
        rows = rows[resolves]
        end = end[resolves]
        self.tell(rows, "resolved", end, [self._resolved_details(row) for row in rows])
        groups["has_settled"][rows] = False

    def _resolved_details(self, row: int) -> tuple[Notice, str]:
        series = self.groups["series"][row]
        bounded = self.stream.family.bounded
        incident = self.groups["incidents"][row]
        if incident["is_open"].any():
            return {"cause": "removed"}, "is no longer watched for changes in this direction"
        # A mix has no one level, and an incident that began before a crash may have left none.
        knows_level = self.width == 1 and incident["shift"][0] != 0
        before = self.shown(incidents.baseline(series, incident, bounded)[0]) if knows_level else "what it was"
        if not self.groups["has_settled"][row]:
            return {"cause": "recovered"}, f"has returned to about {before}"
        now = self.shown(changes.level(series, bounded)[0]) if knows_level else "this"
        return {"cause": "settled"}, f"has not returned to {before}, and {now} is taken as the new normal"

    @property
    def _move(self) -> str:
        """What it watches for, in a word."""
        return {"up": "rise", "down": "fall"}.get(str(self.config.change), "change")

    def rule(self) -> str:
        subject = "any category's share" if self.width > 1 else self.subject
        lasts = wording.span(self.config.hold) if self.config.hold else "several steps"
        return f"It fires when {subject} {self._move}s from what is usual for the group, and stays so for {lasts}."

    def _scores(self, series: Array) -> Floats:
        """Each CUSUM's evidence, if its direction is watched."""
        return np.where(self._is_watched(np.log(changes.RATIOS)), series["score"], 0)

    def nearness(self, rows: Ints, now: float) -> Floats:
        return np.asarray(self._scores(self.groups["series"][rows]).max(axis=(1, 2)), float)

    def standings(self, rows: Ints, now: float) -> list[Standing]:
        return [self._standing(row) for row in rows.tolist()]

    def _standing(self, row: int) -> Standing:
        """That of the group's series with the largest incident, or else with the most evidence of one."""
        groups = self.groups
        own = groups["incidents"][row]
        scores = self._scores(groups["series"][row])
        place = int(np.lexsort((scores.max(axis=1), own["is_open"] * np.abs(own["shift"])))[-1])
        series = groups["series"][row, place : place + 1]
        bounded = self.stream.family.bounded
        evidence = float(scores[place].max())
        level = float(changes.level(series, bounded)[0]) if series["t"][0] > 0 else None
        cycle = {cycles.DAY: "daily", cycles.WEEK: "weekly"}.get(int(series["cycle"]["period"][0]))
        figures: Notice = {"estimate": level, "evidence": evidence, "cycle": cycle}
        subject = "It"
        if self.width > 1:
            figures["category"] = self.stream.family.categories[place]
            subject = f"The share of {wording.quoted(figures['category'])}"
        is_history = self.is_history(np.array([row]))[0]
        if own["is_open"][place]:
            fields, saying = self._firing_details(own[place], place)
            state, why = self._why_changed(row, place, is_history)
            return Standing(state, f"{subject} {saying}. {why}", figures | fields)
        if groups["firing"][row]:
            return Standing("firing", "It resolves with its next step.", figures)
        steps = int(series["overdispersion"]["age"][0])
        if steps < LEARNING_STEPS:
            return Standing("learning", wording.learning(steps, LEARNING_STEPS), figures)
        reason = f"{subject} is at about {self.shown(level)}" if level is not None else f"{subject} has a new level"
        reason += f", allowing for its {cycle} cycle." if cycle else "."
        if is_history:
            return Standing("history", f"{reason} {wording.HISTORY}", figures)
        if evidence >= SUSPICIOUS:
            way = "rise" if changes.RATIOS[scores[place].argmax()] > 1 else "fall"
            needs = f"a change needs about {changes.THRESHOLD:g}, and enough steps before it to compare with"
            return Standing("unsure", f"{reason} The evidence of a {way} is {evidence:.1f}; {needs}.", figures)
        reason += f" There is no sign of a {self._move}."
        if not bounded and changes.is_young(series)[0]:
            reason += " Until its days and weeks are known, only a large and abrupt one is reported."
        return Standing("ok", reason, figures)

    def _why_changed(self, row: int, place: int, is_history: bool) -> tuple[State, str]:
        incident = self.groups["incidents"][row, place : place + 1]
        if not self.is_reportable(incident)[0]:
            return "firing" if self.groups["firing"][row] else "ok", "That direction is not watched."
        if self.groups["firing"][row]:
            series = self.groups["series"][row, place : place + 1]
            baseline = incidents.baseline(series, incident, self.stream.family.bounded)[0]
            return "firing", f"It resolves when it is back near {self.shown(baseline)}, or has become the new normal."
        if is_history:
            return "history", wording.HISTORY
        return "pending", "It fires unless its next steps show a return."

    def redeclare(self, config: AlertConfig, moved: Ints | None) -> None:
        super().redeclare(config, moved)
        if moved is not None and self.category is None:
            # A new category takes its share from the others. That is no change, but no share can return from it.
            groups = self.groups
            shape = len(groups["t"]), self.width
            groups["series"] = np.zeros(shape, changes.SERIES)
            groups["incidents"] = np.zeros(shape, incidents.INCIDENT)
            groups["y"] = np.zeros(shape)
            groups["t"][:] = 0
            groups["has_settled"][:] = groups["firing"]
