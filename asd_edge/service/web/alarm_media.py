"""An alarm's clips and plot, in formats for a browser."""

import io
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile

from asd_edge.errors import AsdEdgeError, DataError, NotFoundError
from asd_edge.runtime.scorer import Scorer
from asd_edge.service.history import Alarm, History
from asd_edge.service.outputs.clips import get_after_clip_path, get_plot_path, get_usual_clip_path
from asd_edge.service.web.live import LiveMachine, LiveState
from asd_edge.status import Status

_TARGET_PEAK = 0.9
_plot_lock = threading.Lock()  # Matplotlib is not thread-safe.


def find_clips(alarm: Alarm) -> dict[str, Path]:
    """Return the paths of the parts `alarm`, `after` and `usual` that are on disk."""
    if not alarm.raised.clip:
        return {}
    clip = Path(alarm.raised.clip)
    paths = {"alarm": clip, "after": get_after_clip_path(clip), "usual": get_usual_clip_path(clip)}
    return {part: path for part, path in paths.items() if path.is_file()}


def encode_clip(alarm: Alarm, part: str) -> io.BytesIO:
    """Return the clip `part` as a 16-bit WAV. All parts are normalised with the same gain."""
    audio_by_part = {name: _read_clip(path) for name, path in find_clips(alarm).items()}
    if part not in audio_by_part:
        raise NotFoundError(f"alarm {alarm.id} has no clip {part!r}")
    peak = max(float(np.abs(samples).max()) for samples, _ in audio_by_part.values())
    (samples, rate), content = audio_by_part[part], io.BytesIO()
    soundfile.write(content, samples * (_TARGET_PEAK / (peak or 1)), rate, "PCM_16", format="WAV")
    content.seek(0)
    return content


def render_plot(alarm: Alarm, machine: LiveMachine) -> Path:
    """Return the path of the alarm's plot. It is cached, so later model changes do not alter it."""
    if not (clip := find_clips(alarm).get("alarm")):
        raise NotFoundError(f"the clip of alarm {alarm.id} is not on disk")
    path = get_plot_path(clip)
    with _plot_lock:
        if not path.exists():
            from asd_edge.gateway.explanation import explain
            from asd_edge.gateway.plot import save_explanation_plot  # Takes a second to import.

            scorer, (samples, rate) = Scorer(machine.model, "cpu", threads=1), _read_clip(clip)
            machine_id, window_samples = alarm.raised.machine_id, scorer.model.spec.window_samples
            # The window that the alarm's explanation describes: the last anomalous one.
            speed = alarm.raised.speed or None
            results = scorer.score_windows(samples, machine_id, sample_rate=rate, speed=speed)
            starts = [round(r.start * rate) for r in results if r.status is Status.ANOMALOUS]
            window = samples[starts[-1] :][:window_samples] if starts else samples[-window_samples:]
            rpm, orders = (speed * machine.rpm_scale, machine.orders) if speed else (None, None)
            explanation = explain(
                scorer, window, machine_id, sample_rate=rate, speed=speed, rpm=rpm, orders=orders
            )
            save_explanation_plot(explanation, "", path)
    return path


def prerender_plots(history: History, live: LiveState) -> None:
    """Render each new alarm's plot before it is requested. It never returns."""
    attempted_alarm_ids: dict[str, str] = {}
    while True:
        time.sleep(1)
        for name, machine in live.machines.items():
            if machine.alarm_id and attempted_alarm_ids.get(name) != machine.alarm_id:
                with suppress(AsdEdgeError):  # A request for the plot retries it.
                    alarm = history.alarm(machine.alarm_id)
                    if "alarm" in find_clips(alarm):
                        attempted_alarm_ids[name] = alarm.id
                        render_plot(alarm, machine)


def _read_clip(path: Path) -> tuple[np.ndarray, int]:
    try:
        samples, rate = soundfile.read(path, dtype="float32")
    except soundfile.SoundFileError as error:
        raise DataError(f"cannot read {path.name}") from error
    return samples, rate
