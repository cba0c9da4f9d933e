import io
import os
import struct
import time
from datetime import datetime, timezone

import av
import numpy as np
import pytest
import soundfile

from asd_edge.audio.timestamps import TimestampSource, infer_timestamps

MODIFIED_TIME = "2025-02-03 04:05:06"


@pytest.fixture
def infer_times(tmp_path):
    """A function from file names to (UTC time, TimestampSource), with the local zone UTC+2."""

    def create_files_and_infer(*names, content=b""):
        files = [tmp_path / f"{name}.wav" for name in names]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            os.utime(file, (0, datetime.fromisoformat(f"{MODIFIED_TIME}+00:00").timestamp()))
        return [
            (f"{datetime.fromtimestamp(timestamp.time, timezone.utc):%F %T}", timestamp.source)
            for timestamp in infer_timestamps(files)
        ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield create_files_and_infer
    time.tzset()


LOCAL_NAMES = """20240501_133000|20240501133000|pump3_2024-05-01T13-30-00_ch1
2024-05-01-birdnet-13:30:00
2024-05-01 at 13.30.00|Recording 2024-05-01 at 1.30.00\u202fPM|2024-05-01/133000|2024/05/01/13-30-00
20240501/north/rec_133000|20240501_1330|2024-05-01 13h30m00s|01.05.2024 13.30
May 1, 2024 at 1.30 PM
01-May-2024_13-30-00|240501_133000|13-30-00_2024-05-01|20240501_1330-1200|20240501_133000-0001
2024.5.1 13.30.00|2023-01-01_export/20240501_133000|2024-05-01/13:30|2024-05-01 rec 13-30-00
2024-05-01/1330|20240501_133000-05|20240501_133000_EET|west_test_20240501_133000
GMT400_20240501_133000|20240501_133000_ch1_GMT2"""
ZONED_NAMES = """20240501_213000+1000|2024-05-01T11:30:00Z|2024-05-01T06:30:00.25-05:00
20240501_113000_UTC|20240501_063000 GMT-5|2024-05-01T06:30:00-05|20240501_170000 UTC+5:30
S20240501T213000676+1000_E20240501T213010676+1000|2024-05-01T17-00-00+05-30
2024-05-01 14.30.00 GMT+3|rec_1714563000|1714563000123|2024-05-01/213000+1000
20240501-113000-UTC|UTC_20240501_113000|2024-05-01 11.30.00 (GMT)|20240501_113000_ch1_utc"""
OTHER_ZONE_NAMES = """20240501_133000_CEST|2024-05-01 1.30.00 PM PDT|UTC+5_20240501_133000
20240501_133000 (GMT +2)|UTC_+0200_20240501_133000|20240501_133000_ch1_UTC_-2"""


@pytest.mark.parametrize(
    ("name", "source"),
    [
        (name, source)
        for names, source in (
            (LOCAL_NAMES, TimestampSource.LOCAL),
            (ZONED_NAMES, TimestampSource.ZONED),
            (OTHER_ZONE_NAMES, TimestampSource.OTHER_ZONE),
        )
        for name in names.replace("\n", "|").split("|")
    ],
)
def test_recorder_timestamp_formats_are_parsed(infer_times, name, source):
    assert infer_times(name) == [("2024-05-01 11:30:00", source)]


@pytest.mark.parametrize("name", ["00000017", "REC_20249999", "backup_2024-05-01/a", "20250203_7"])
def test_the_modification_time_is_used_if_the_name_has_no_better_time(infer_times, name):
    assert infer_times(name) == [(MODIFIED_TIME, TimestampSource.FILE)]


@pytest.mark.parametrize("name", ["20240501_7", "2024-05-01/0001"])
def test_a_name_with_only_a_date_gives_local_midnight(infer_times, name):
    assert infer_times(name) == [("2024-04-30 22:00:00", TimestampSource.DAY)]


def test_day_and_month_are_not_guessed_unless_another_file_shows_their_order(infer_times):
    assert infer_times("01-05-2024_13-30-00") == [(MODIFIED_TIME, TimestampSource.AMBIGUOUS)]
    assert infer_times("01-05-2024_13-30-00", "13-05-2024")[0][0] == "2024-05-01 11:30:00"
    assert infer_times("01-05-2024_13-30-00", "05-13-2024")[0][0] == "2024-01-05 11:30:00"


def encode_wav(comment="", bext_time=b""):
    with soundfile.SoundFile(buffer := io.BytesIO(), "w", 8000, 1, format="WAV") as file:
        if comment:
            file.comment = comment
        file.write(np.zeros(800))
    content = buffer.getvalue()
    if bext_time:
        chunk = b"bext" + struct.pack("<I", 602) + (bytes(320) + bext_time).ljust(602, b"\0")
        content = content[:36] + chunk + content[36:]
    return content[:4] + struct.pack("<I", len(content) - 8) + content[8:]


def encode_container(container_format, codec, **tags):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    with av.open(buffer := io.BytesIO(), "w", container_format) as file:
        file.metadata.update(tags)
        track = file.add_stream(codec, rate=8000)
        file.mux([*track.encode(frame), *track.encode(None)])
    return buffer.getvalue()


AUDIOMOTH_WAV = encode_wav("Recorded at 06:00:00 01/05/2024 (UTC-5:30) by AudioMoth 24F3190.")
BWF = encode_wav(bext_time=b"2024-05-0113:30:00")
VIDEO = encode_container("mp4", "aac", creation_time="2024-05-01T11:30:00Z")


@pytest.mark.parametrize(
    ("name", "content", "source"),
    [
        ("20240501_060000", AUDIOMOTH_WAV, "HEADER"),
        ("0001", encode_wav("2024-05-01T21:30:00+10:00"), "HEADER"),
        ("ZOOM0001", BWF, "HEADER_LOCAL"),
        ("2024-05-01/ZOOM0001", encode_wav(bext_time=b"2024:05:0113-30-00"), "HEADER_LOCAL"),
        ("0001", encode_container("flac", "flac", date="2024-05-01T11:30:00Z"), "HEADER"),
        (
            "0001",
            encode_container("matroska", "flac", creation_time="2024-05-01T11:30:00Z"),
            "HEADER",
        ),
        ("IMG_0001", VIDEO, "HEADER"),
        ("VID_20240501_203000", VIDEO, "HEADER"),
        ("20240501_113000Z", encode_wav(bext_time=b"2025-01-0100:00:00"), "ZONED"),
        ("20240501_133000", encode_container("mp4", "aac", creation_time="2025-01-01"), "LOCAL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_most_reliable_of_metadata_and_name_gives_the_time(infer_times, name, content, source):
    assert infer_times(name, content=content) == [("2024-05-01 11:30:00", TimestampSource[source])]


@pytest.mark.parametrize(
    "options",
    [
        {"comment": "Bearing replaced 2023-01-01 10:00:00"},
        {"bext_time": b"1970-01-0100:00:07"},
        {"bext_time": b"2024-13-4525:00:00"},
    ],
)
def test_an_unrelated_unset_or_invalid_time_in_the_metadata_is_ignored(infer_times, options):
    assert infer_times("a", content=encode_wav(**options)) == [
        (MODIFIED_TIME, TimestampSource.FILE)
    ]


def test_parts_of_a_split_recording_take_only_the_zone_from_the_metadata(infer_times):
    timestamps = infer_times("20240501_060000", "20240501_060100", content=AUDIOMOTH_WAV)
    assert [text for text, _ in timestamps] == ["2024-05-01 11:30:00", "2024-05-01 11:31:00"]
