"""A machine's scores over the period, as inline SVG."""

import itertools
from statistics import median
from xml.etree.ElementTree import Element

from asd_edge.gateway.trend import SECONDS_PER_HOUR
from asd_edge.service.period_report.markup import create_element
from asd_edge.service.period_report.period import Period
from asd_edge.service.period_report.summary import MachineSummary
from asd_edge.service.web.charts import ChartScale, TimeSeries

_MAX_POINTS = 200


def draw_chart(machine: MachineSummary, period: Period) -> Element:
    """Return the median and the highest score, the threshold, and each alarm as a shaded span."""
    step_seconds = max(period.seconds / _MAX_POINTS, SECONDS_PER_HOUR)
    medians, maxima, thresholds = [], [], []
    for _, group in itertools.groupby(machine.hours, lambda hour: hour.start // step_seconds):
        hours = list(group)
        time = (hours[0].start + hours[-1].start + SECONDS_PER_HOUR) / 2
        scores = [hour.score for hour in hours if hour.score is not None]
        max_scores = [hour.max_score for hour in hours if hour.max_score is not None]
        medians.append((time, median(scores) if scores else None))
        maxima.append((time, max(max_scores, default=None)))
        thresholds.append((time, hours[-1].threshold))
    lines: dict[str, TimeSeries] = {"maximum": maxima, "threshold": thresholds, "median": medians}
    values = (value for line in lines.values() for _, value in line)
    scale = ChartScale.from_scores(period.since, period.until, values)

    plot = create_element("svg", viewBox="0 0 100 100", preserveAspectRatio="none")
    grid = "".join(f"M{x} 0v100" for x, _ in scale.compute_day_lines())
    plot.append(create_element("path.grid", d=grid))
    spans = (
        (scale.to_x(alarm.raised_at), scale.to_x(alarm.cleared_at or period.until))
        for alarm, _ in machine.alarms
    )
    shading = "".join(f"M{start} 0H{max(end, start + 0.3):g}V100H{start}z" for start, end in spans)
    plot.append(create_element("path.alarm", d=shading))
    plot.extend([create_element(f"path.{n}", d=scale.build_path(v)) for n, v in lines.items()])
    value_ticks = [
        create_element("text.value", str(value), x=-5, y=f"{y}%")
        for y, value in scale.compute_value_ticks()
        if value in (0, 5, 20, 100, 1000)
    ]
    time_ticks = scale.compute_time_ticks()
    time_labels = [
        create_element("text.time", label, x=f"{x}%", y="100%", dy=13)
        for x, label in time_ticks[:: 1 + len(time_ticks) // 9]
    ]
    label = f"The scores of {machine.name}"
    return create_element(
        "svg.chart", plot, *value_ticks, *time_labels, role="img", aria_label=label
    )
