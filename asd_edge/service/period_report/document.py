"""The report's sections and wording."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from importlib import resources
from statistics import median
from xml.etree.ElementTree import Element, tostring

from asd_edge import __version__
from asd_edge.durations import format_duration
from asd_edge.gateway.trend import SECONDS_PER_HOUR
from asd_edge.service.history.records import Alarm
from asd_edge.service.history.timeline import TimelineEntry
from asd_edge.service.period_report.chart import draw_chart
from asd_edge.service.period_report.markup import (
    Content,
    create_detail,
    create_element,
    create_table,
)
from asd_edge.service.period_report.period import Period
from asd_edge.service.period_report.summary import MachineSummary
from asd_edge.service.web.timeline_text import describe_entry
from asd_edge.text import format_count

_MAX_WORST_MACHINES = 6
_MAX_LISTED_ALARMS = 500
_MAX_NOTE_LENGTH = 400
# Above the default false positive rate of 2%, which healthy machines reach.
_MIN_ANOMALOUS_FRACTION = 0.05
_LOW_COVERAGE_FRACTION = 0.9
_WRITE_DELAY_SECONDS = 90  # A running gateway has yet to store its last minute of windows.
_OUTCOMES = {"real": "Real fault", "false": "False alarm", None: "Not labelled"}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class ReportDocument:
    """The report of `machines` in `period`. `gateways` names every history that was read."""

    def __init__(
        self, gateways: Sequence[str], machines: Sequence[MachineSummary], period: Period
    ) -> None:
        self._gateways, self._machines, self._period = gateways, machines, period

    def render(self) -> bytes:
        """Return one HTML file, with no script and no reference to another file."""
        start, end = (datetime.fromtimestamp(time).astimezone() for time in self._period)
        span = " to ".join(f"{time.day} {time:%b %Y, %H:%M}" for time in (start, end))
        zone = " and ".join(dict.fromkeys(f"{time:%Z}" for time in (start, end)))
        head = create_element(
            "head",
            create_element("meta", charset="utf-8"),
            create_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
            create_element(
                "meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY
            ),
            create_element("title", f"Machine report, {span}"),
            create_element("style", (resources.files(__package__) / "report.css").read_text()),
        )
        body = create_element(
            "body",
            create_element("h1", "Machine report"),
            create_element("p", f"{span} ({zone})"),
            create_detail(", ".join(self._gateways)),
            self._create_totals(),
            create_element("section", create_element("h2", "Worst machines"), *self._list_worst()),
            create_element("section", create_element("h2", "Rising trends"), self._list_trends()),
            create_element("section", create_element("h2", "Alarms"), *self._list_alarms()),
            create_element("section", create_element("h2", "Hours judged"), *self._list_coverage()),
            create_element("footer.secondary", f"asd-edge {__version__}"),
        )
        html = tostring(create_element("html", head, body, lang="en"), "unicode", method="html")
        html = _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", html)
        return f"<!DOCTYPE html>\n{html}\n".encode(errors="replace")

    def _create_totals(self) -> Element:
        all_alarms = [alarm for machine in self._machines for alarm, _ in machine.alarms]
        alarms = [alarm for alarm in all_alarms if alarm.raised_at >= self._period.since]
        labels = [alarm.label for alarm in alarms]
        delays = [d for d in map(_compute_acknowledgement_seconds, alarms) if d is not None]
        judged_seconds = sum(machine.coverage.judged_seconds for machine in self._machines)
        total_seconds = self._period.seconds * len(self._machines)
        totals: list[tuple[str, ...]] = [
            (
                str(len(alarms)),
                "alarms raised" if len(alarms) != 1 else "alarm raised",
                f"{labels.count('real')} real, {labels.count('false')} false",
                f"{labels.count(None)} not labelled",
            ),
            (
                str(sum(map(self._is_active, all_alarms))),
                "active at the end",
                f"{format_count(sum(map(self._is_rising, self._machines)), 'machine')} rising",
            ),
            (
                format_duration(median(delays)) if delays else "-",
                "to acknowledge",
                f"median; longest {format_duration(max(delays))}" if delays else "",
                f"{len(alarms) - len(delays)} not acknowledged",
            ),
            (
                _format_percentage(judged_seconds / (total_seconds or 1)),
                "of the time judged",
                f"{_format_hours(judged_seconds)} of {_format_hours(total_seconds)} h",
                format_count(len(self._machines), "machine"),
            ),
        ]
        return create_element(
            "div.totals",
            *(
                create_element(
                    "div", create_element("strong", value), label, *map(create_detail, details)
                )
                for value, label, *details in totals
            ),
        )

    def _list_worst(self) -> list[Content]:
        machines = [
            machine
            for machine in sorted(self._machines, key=self._rank_machine, reverse=True)
            if machine.alarms
            or self._is_rising(machine)
            or machine.anomalous_fraction >= _MIN_ANOMALOUS_FRACTION
        ]
        notice = None
        if count := sum(map(self._has_low_coverage, self._machines)):
            notice = create_element(
                "p.attention",
                f"{format_count(count, 'machine')} had a verdict for less than "
                f"{_LOW_COVERAGE_FRACTION:.0%} of the period. See Hours judged.",
            )
        if not machines:
            text = "No machine had an alarm, a rising trend or many anomalous windows while judged."
            return [create_element("p", text), notice]
        legend = (
            "Score: median in blue, highest in grey, threshold dashed. Alarms are shaded. "
            "A gap has no verdict."
        )
        if len(machines) > _MAX_WORST_MACHINES:
            legend += f" These are {_MAX_WORST_MACHINES} of {len(machines)} machines with findings."
        rows = (
            create_element(
                "div.machine",
                create_element("div", *self._format_name(m), *map(_create_line, self._describe(m))),
                draw_chart(m, self._period),
            )
            for m in machines[:_MAX_WORST_MACHINES]
        )
        return [create_detail(legend), *rows, notice]

    def _describe(self, machine: MachineSummary) -> list[tuple[str, bool]]:
        """Return (finding, whether it needs attention) for each line beside a machine's chart."""
        alarms, findings = [alarm for alarm, _ in machine.alarms], []
        if any(map(self._is_active, alarms)):
            findings.append(("Alarm active", True))
        if self._is_rising(machine):
            findings.append(("Rising", True))
        if alarms:
            duration = format_duration(self._sum_alarm_seconds(alarms))
            false_count = sum(alarm.label == "false" for alarm in alarms)
            suffix = f" ({false_count} false)" if false_count else ""
            findings.append((f"{format_count(len(alarms), 'alarm')}{suffix}, {duration}", False))
        if machine.coverage.judged_seconds:
            findings.append((f"{machine.anomalous_fraction:.1%} anomalous", False))
        return findings

    def _list_trends(self) -> Element:
        rows = []
        for machine in sorted(self._machines, key=self._is_rising, reverse=True):
            if not (machine.rise or machine.trend_warnings):
                continue
            start, end, text = "-", None, None
            if machine.trend_warnings:
                raised, end = machine.trend_warnings[-1]
                start, text = self._format_time(raised.time), raised.message
            if machine.rise:
                text = "the median score has risen from {:.1f} to {:.1f}".format(*machine.rise)
            state = ("Rising", True)
            if end and not machine.rise:
                state = (f"Ended {self._format_time(end)}", False)
            rows.append((self._format_name(machine), start, _create_line(state), text))
        if not rows:
            return create_element("p", "None. A trend needs two days of scores.")
        return create_table("trends", ["Machine", "Warning raised", "At the end", "Finding"], rows)

    def _list_alarms(self) -> list[Content]:
        items = [(machine, *item) for machine in self._machines for item in machine.alarms]
        if not items:
            return [create_element("p", "None.")]
        items.sort(key=lambda item: (self._is_active(item[1]), item[1].raised_at), reverse=True)
        header = ["Machine", "Raised", "Lasted", "Acknowledged", "Outcome"]
        rows = (self._format_alarm(*item) for item in items[:_MAX_LISTED_ALARMS])
        omitted_count = max(len(items) - _MAX_LISTED_ALARMS, 0)
        omission = f"{format_count(omitted_count, 'earlier alarm')} not listed."
        return [create_table("alarms", header, rows), create_detail(omission * bool(omitted_count))]

    def _format_alarm(
        self, machine: MachineSummary, alarm: Alarm, timeline: list[TimelineEntry]
    ) -> list[Content | list[Content]]:
        latest_entries = {entry.kind: entry for entry in timeline}
        duration: list[Content] = [_create_line(("Active", True))]
        if alarm.cleared_at is not None:
            entry = latest_entries.get("cleared")
            duration = [
                format_duration(max(alarm.cleared_at - alarm.raised_at, 0)),
                create_detail(entry and describe_entry(entry, str)),
                create_detail("after the period" * self._is_active(alarm)),
            ]
        acknowledgement: list[Content] = [_create_line(("No", not alarm.is_answered))]
        if (delay := _compute_acknowledgement_seconds(alarm)) is not None:
            entry = latest_entries.get("acknowledged")
            acknowledgement = [
                f"after {format_duration(delay)}",
                create_detail(entry and entry.author),
            ]
        note = alarm.note
        if note and len(note) > _MAX_NOTE_LENGTH:
            note = note[:_MAX_NOTE_LENGTH] + "…"
        outcome: list[Content] = [
            _OUTCOMES[alarm.label] + ", taught as normal" * bool(alarm.taught),
            create_detail("; ".join(alarm.raised.explanation or ())),
            create_element("div.note", note, dir="auto") if note else None,
        ]
        raised: list[Content] = [self._format_time(alarm.raised_at), create_detail(alarm.id)]
        return [self._format_name(machine), raised, duration, acknowledgement, outcome]

    def _list_coverage(self) -> list[Content]:
        rows, seconds = [], self._period.seconds
        for machine in sorted(self._machines, key=lambda m: round(m.coverage.judged_seconds / 360)):
            judged, _, no_verdict = machine.coverage
            no_data = seconds - judged - no_verdict
            bar = create_element("svg.bar", role="img", aria_label="Judged, and without a verdict")
            for name, value in (("unjudged", judged + no_verdict), ("judged", judged)):
                width = f"{100 * value / seconds:.1f}%"
                bar.append(create_element(f"rect.{name}", width=width, height="100%"))
            percentage = _format_percentage(judged / seconds), self._has_low_coverage(machine)
            versions = machine.model_versions
            change_count = max(len(versions) - 1, 0)
            row: list[Content | list[Content]] = [
                self._format_name(machine),
                bar,
                _create_line(percentage),
                _format_hours(judged),
                [_format_hours(no_verdict), create_detail(machine.unjudged_status)],
                _format_hours(no_data if no_data > _WRITE_DELAY_SECONDS else 0),
                _format_hours(machine.muted_seconds),
                [
                    create_element("code", versions[-1] if versions else "-"),
                    create_detail(format_count(change_count, "change") * bool(change_count)),
                ],
            ]
            rows.append(row)
        if not rows:
            return [create_element("p.attention", "No machine was watched in this period.")]
        legend = (
            "Judged: the audio got a verdict. No verdict: the machine was off, learning or not "
            "heard, or its sensor failed; the commonest stored status is named. No data: the "
            "gateway was not watching it. A muted machine is judged, but raises no alarm."
        )
        header = ["Machine", "", "Judged", "Hours", "No verdict", "No data", "Muted", "Model"]
        return [create_detail(legend), create_table("coverage", header, rows)]

    def _rank_machine(self, machine: MachineSummary) -> tuple[bool, float, bool, float]:
        """Return a sort key that is highest for the worst machine. False alarms do not count."""
        alarms = [alarm for alarm, _ in machine.alarms if alarm.label != "false"]
        return (
            any(map(self._is_active, alarms)),
            self._sum_alarm_seconds(alarms),
            self._is_rising(machine),
            machine.anomalous_fraction,
        )

    def _sum_alarm_seconds(self, alarms: list[Alarm]) -> float:
        return sum(self._period.compute_overlap(a.raised_at, a.cleared_at) for a in alarms)

    def _is_active(self, alarm: Alarm) -> bool:
        """Return whether `alarm` was active at the end of the period."""
        return alarm.cleared_at is None or alarm.cleared_at >= self._period.until

    def _is_rising(self, machine: MachineSummary) -> bool:
        return bool(machine.rise) or any(item.end is None for item in machine.trend_warnings)

    def _has_low_coverage(self, machine: MachineSummary) -> bool:
        return machine.coverage.judged_seconds < _LOW_COVERAGE_FRACTION * self._period.seconds

    def _format_name(self, machine: MachineSummary) -> list[Content]:
        return [
            create_element("bdi.name", machine.name),
            create_detail(machine.gateway if len(self._gateways) > 1 else None),
            create_detail(None if machine.is_watched else "no longer watched"),
        ]

    def _format_time(self, timestamp: float) -> str:
        time = datetime.fromtimestamp(timestamp)
        is_final_year = time.year == datetime.fromtimestamp(self._period.until).year
        return f"{time.day} {time:%b}{'' if is_final_year else f' {time.year}'}, {time:%H:%M}"


def _create_line(finding: tuple[str, bool]) -> Element:
    """Return a line for (text, whether it needs attention)."""
    return create_element("div.attention" if finding[1] else "div", finding[0])


def _compute_acknowledgement_seconds(alarm: Alarm) -> float | None:
    if alarm.acknowledged_at is None:
        return None
    return max(alarm.acknowledged_at - alarm.raised_at, 0)


def _format_hours(seconds: float) -> str:
    hours = seconds / SECONDS_PER_HOUR
    return "<0.1" if 0 < hours < 0.05 else f"{hours:,.1f}"


def _format_percentage(fraction: float) -> str:
    """Return `fraction` rounded down, so that 100% means that next to nothing is missing."""
    return f"{math.floor(100 * fraction + 0.05)}%"
