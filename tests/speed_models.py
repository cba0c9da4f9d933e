"""A synthetic model: `adjustable` is learnt at the speeds 40 and 60, and `fixed` without speeds."""

import soundfile

from asd_edge import learn
from defect_helpers import synthesize_tonal_audio
from helpers import SAMPLE_RATE


def synthesize_at_speed(speed, seed=100, seconds=1, has_fault=False):
    return synthesize_tonal_audio(seed, seconds, has_fault, relative_speed=speed / 50)


def learn_speed_model(directory):
    """Return the path of a model with a window of 1 s."""
    speed_rows = ["file,speed"]
    for machine_id, speeds in {"adjustable": [40] * 48 + [60] * 48, "fixed": [50] * 48}.items():
        (recordings := directory / "tonal" / machine_id / "normal").mkdir(parents=True)
        for seed, speed in enumerate(speeds):
            path = recordings / f"{seed:02}.wav"
            soundfile.write(path, synthesize_at_speed(speed, seed), SAMPLE_RATE)
            if machine_id == "adjustable":
                speed_rows.append(f"{path.name},{speed}")
    (directory / "tonal/adjustable/normal/speeds.csv").write_text("\n".join(speed_rows))
    return learn(directory, "tonal", directory / "tonal.onnx")["tonal"]
