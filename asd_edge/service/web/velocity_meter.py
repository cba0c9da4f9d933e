"""The vibration velocity of a machine's last window, for the live state."""

from contextlib import suppress

from asd_edge.audio.velocity import measure_velocity
from asd_edge.errors import AudioError
from asd_edge.service.reports import WindowReport
from asd_edge.service.settings import VelocitySettings
from asd_edge.status import Status
from asd_edge.velocity_zones import find_zone

Measurement = dict[str, float | str | None]
"""`rms_mm_s`, and `zone`, which is None without limits."""


class VelocityMeter:
    """The scoring thread sets `window`, and another thread calls `measure`."""

    def __init__(self, settings: VelocitySettings) -> None:
        self.window: WindowReport | None = None
        self._settings = settings
        self._measured_window: WindowReport | None = None
        self._measurement: Measurement | None = None

    def measure(self) -> Measurement | None:
        """Return the velocity of `window`. None if it has no audio, or if the sensor has failed."""
        if (window := self.window) and window is not self._measured_window:
            self._measured_window, self._measurement = window, self._measure_window(window)
        return self._measurement

    def _measure_window(self, window: WindowReport) -> Measurement | None:
        status, samples, settings = window.reading.status, window.reading.samples, self._settings
        if samples is None or (isinstance(status, Status) and status.is_sensor_fault):
            return None
        with suppress(AudioError):
            (velocity,) = measure_velocity(
                samples, settings.unit, scale=settings.scale, sample_rate=window.sample_rate
            )
            rms_mm_s = velocity.rms_mm_s
            return {"rms_mm_s": rms_mm_s, "zone": find_zone(rms_mm_s, settings.limits)}
        return None
