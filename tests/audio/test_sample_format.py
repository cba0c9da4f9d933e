"""Samples in another format than the one that they are read in."""

import array

import numpy as np
import pytest

from asd_edge import Stream
from asd_edge.audio.sample_format import describe_misread_format
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip

FLOATS = synthesize_clip().astype("<f4")
COUNTS_24 = (FLOATS * 2**23).astype("<i4")
COUNTS_16 = COUNTS_24 >> 8


def feed_stream(scorer, chunk, channels=1):
    return Stream(scorer, "id_00", sample_rate=SAMPLE_RATE, channels=channels).feed(chunk)[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (FLOATS.tobytes(), "float32"),
        ((np.round(FLOATS * 2**15) / 2**15).tobytes(), "float32"),
        (bytes(2) + FLOATS.tobytes(), "float32"),
        (FLOATS.astype("<f8").tobytes(), "float64"),
        ((COUNTS_24 << 8).tobytes(), "32-bit"),
        (COUNTS_24.tobytes(), "24-bit"),
        (COUNTS_24.view("u1").reshape(-1, 4)[:, :3].tobytes(), "24-bit"),
        ((FLOATS * 2**15).astype(">i2").tobytes(), "byte order"),
        ((COUNTS_16 / 2**15).tobytes(), "float64"),
        (np.outer(FLOATS, [0, 1]).astype("<f4").tobytes(), "float32"),
        ((COUNTS_16 << 16).tobytes(), "32-bit"),
        (COUNTS_16.tobytes(), "32-bit"),
    ],
    ids="""float float_of_16_bits misaligned double S32_LE S24_LE S24_3LE S16_BE double_of_16_bits
        float_with_zero_channel shifted_16_bits unshifted_16_bits""".split(),
)
def test_bytes_in_another_format_are_named(scorer, content, expected):
    reading = feed_stream(scorer, content)
    assert reading.status == "bad_format"
    assert expected in reading.message


@pytest.mark.parametrize("shift", [0, 16])
def test_16_bit_stereo_in_int32_is_named(scorer, shift):
    frames = np.column_stack([COUNTS_16, COUNTS_16]) << shift
    assert "32-bit" in feed_stream(scorer, frames.tobytes(), channels=2).message


def test_an_unused_channel_is_not_another_format():
    frames = np.outer(COUNTS_16, [0, 1]).astype(np.int16)
    assert describe_misread_format(frames) is None
    assert describe_misread_format(frames[:, ::-1].reshape(-1, 1)) is None


@pytest.mark.parametrize("counts", [COUNTS_24, COUNTS_16, COUNTS_24 & 0xFFFFFF])
def test_unscaled_counts_in_int32_are_named(scorer, counts):
    assert "S24_LE" in scorer.score(counts, "id_00", sample_rate=SAMPLE_RATE).message
    assert "S24_LE" in feed_stream(scorer, counts).message


def test_a_memoryview_is_read_in_its_own_format(scorer):
    expected_score = feed_stream(scorer, FLOATS).score
    assert feed_stream(scorer, memoryview(FLOATS)).score == expected_score
    interleaved = memoryview(array.array("d", np.repeat(FLOATS, 2)))
    assert feed_stream(scorer, interleaved, channels=2).score == expected_score


def test_watch_names_floats_on_stdin(cli, model_path):
    argv = "watch", model_path, "-", "--id", "id_00", "--rate", SAMPLE_RATE
    rows = parse_json_lines(cli(*argv, input=FLOATS.tobytes()).stdout)
    assert {row["status"] for row in rows if "status" in row} == {"bad_format"}


@pytest.mark.parametrize("deviation", [0, 1e-4, 0.1, 0.4, 0.5, 0.7, 1, 10])
def test_noise_at_any_level_is_not_another_format(deviation):
    noise = np.random.default_rng(0).normal(0, deviation, 4096).clip(-1, 1 - 2**-15)
    for frames in (noise[:, None], np.outer(noise, [1, 0]), (noise[:, None] / 2 + 0.46)):
        assert describe_misread_format((frames * 2**15).astype(np.int16)) is None
