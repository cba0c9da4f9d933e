import os

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_edge import AsdEdgeError
from asd_edge.audio.file_discovery import find_recordings
from asd_edge.audio.files import read_file_blocks, read_sample_count, read_sample_rate, read_span
from asd_edge.audio.samples import AudioFormat
from helpers import SAMPLE_RATE, synthesize_clip

ANY_RATE_FORMAT = AudioFormat(SAMPLE_RATE, min_sample_rate=1)
LOSSLESS_FORMATS = [
    *(("WAV", subtype, "FILE") for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
    ("WAV", "PCM_24", "BIG"), ("WAVEX", "PCM_24", "FILE"), ("RF64", "PCM_16", "FILE"),
    ("FLAC", "PCM_16", "FILE"), ("FLAC", "PCM_24", "FILE"), ("AIFF", "PCM_16", "FILE"),
]  # fmt: skip


def decode_file(path):
    return np.concatenate([*read_file_blocks(path, ANY_RATE_FORMAT)])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.sampled_from(LOSSLESS_FORMATS),
    st.sampled_from([16_000, 22_050, 32_000, 44_100, 48_000, 96_000, 192_000]),
    st.sampled_from([1, 2, 8]),
    st.sampled_from([None, "whine"]),
)
def test_lossless_format_rate_and_channel_count_do_not_change_the_verdict(
    scorer, tmp_path_factory, file_format, rate, channels, fault
):
    audio, (container, subtype, endian) = synthesize_clip(fault=fault), file_format
    signs = (-1) ** np.arange(channels)  # Downmixing these channels would cancel the signal.
    path = tmp_path_factory.getbasetemp() / "Pümpe 1, left.WAV"
    frames = np.outer(soxr.resample(audio, SAMPLE_RATE, rate), signs)
    soundfile.write(path, frames, rate, subtype, endian, container)
    expected, actual = (
        scorer.score(audio, "id_00", sample_rate=SAMPLE_RATE),
        scorer.score(path, "id_00"),
    )
    assert actual.status == expected.status
    assert actual.score == pytest.approx(expected.score, abs=0.2)


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.mp3", "MPEG_LAYER_III"), ("a.ogg", "VORBIS"), ("a.wav", "PCM_U8")]
)
def test_lossy_files_get_a_verdict(scorer, tmp_path, name, subtype):
    soundfile.write(
        tmp_path / name,
        soxr.resample(synthesize_clip(seconds=3), SAMPLE_RATE, 48_000),
        48_000,
        subtype,
    )
    assert scorer.score(tmp_path / name, "id_00").status.is_verdict


def test_ultrasound_does_not_alias_into_the_band(tmp_path):
    ultrasound = 0.5 * np.sin(2 * np.pi * 13_000 * np.arange(48_000) / 48_000)
    soundfile.write(tmp_path / "a.wav", ultrasound, 48_000, "FLOAT")
    assert np.abs(decode_file(tmp_path / "a.wav")[500:-500]).max() < 1e-5


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_read_span_equals_a_slice_of_the_decoded_file(tmp_path, rate):
    soundfile.write(
        tmp_path / "a.flac", soxr.resample(synthesize_clip(seconds=4), SAMPLE_RATE, rate), rate
    )
    for start in (0, 777, 40_001, 54_000):
        span = read_span(tmp_path / "a.flac", ANY_RATE_FORMAT, start, 10_000)
        np.testing.assert_allclose(
            span, decode_file(tmp_path / "a.flac")[start:][:10_000], atol=1e-5
        )


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "AIFF", "FLAC", "W64", "AU", "CAF"])
def test_a_truncated_file_scores_its_complete_windows_and_reports_truncation(
    scorer, tmp_path, container
):
    path = tmp_path / "cut"
    soundfile.write(path, synthesize_clip(seconds=10), SAMPLE_RATE, format=container)
    complete_scores = [result.score for result in scorer.score_windows(path, "id_00")]
    os.truncate(path, path.stat().st_size // 2)
    results = list(scorer.score_windows(path, "id_00"))
    assert [result.score for result in results[:2]] == complete_scores[:2]
    assert "cut short" in results[-1].message
    assert "cut short" in scorer.score(path, "id_00").message
    os.truncate(path, path.stat().st_size // 4)
    with pytest.raises(AsdEdgeError, match="cut short"):
        scorer.score(path, "id_00")


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000])
def test_a_wav_with_placeholder_sizes_is_read_completely(scorer, tmp_path, size):
    soundfile.write(tmp_path / "a.wav", synthesize_clip(), SAMPLE_RATE)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    (tmp_path / "piped.wav").write_bytes(content)
    assert scorer.score(tmp_path / "piped.wav", "id_00") == scorer.score(
        tmp_path / "a.wav", "id_00"
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.sampled_from(["WAV", "FLAC", "AIFF"]), st.integers(0, 60), st.binary(min_size=1, max_size=4)
)
def test_a_corrupt_header_returns_a_result_without_raising(
    scorer, tmp_path_factory, container, offset, corrupt_bytes
):
    path = tmp_path_factory.getbasetemp() / "damaged"
    soundfile.write(path, synthesize_clip(), SAMPLE_RATE, format=container)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(corrupt_bytes)
    (result,) = scorer.score_batch([path], "id_00")
    assert result.status.is_verdict == np.isfinite(result.score)
    assert result.status.is_verdict or result.message


def test_non_audio_files_raise_an_error_with_the_cause(scorer, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.raw").write_text("the pump was loud on Tuesday\n" * 99)
    os.mkfifo(tmp_path / "pipe.wav")
    expected_messages = {
        "empty.wav": "empty",
        "notes.raw": "not audio",
        "pipe.wav": "not a file",
        "x": "No such",
    }
    for name, expected_message in expected_messages.items():
        with pytest.raises(AsdEdgeError, match=expected_message):
            scorer.score(tmp_path / name, "id_00")


def test_public_samples_decode_including_missing_length_and_early_eof(real_data, caplog):
    formats_directory = real_data / "formats"
    expected = decode_file(formats_directory / "test-44100Hz-le-1ch-4bytes.wav")
    for equivalent_name in (
        "test-44100Hz-be-1ch-4bytes.wav",
        "test-44100Hz-le-1ch-4bytes-rf64.wav",
    ):
        np.testing.assert_array_equal(decode_file(formats_directory / equivalent_name), expected)
    assert len(decode_file(formats_directory / "mimii-slider-id_00-8ch.wav")) == 160_000
    decoded = decode_file(formats_directory / "no-stored-length.flac")
    assert len(decoded) > SAMPLE_RATE
    assert (
        len(
            read_span(
                formats_directory / "no-stored-length.flac", ANY_RATE_FORMAT, len(decoded) - 99, 99
            )
        )
        == 99
    )
    decode_file(formats_directory / "test-44100Hz-le-1ch-4bytes-early-eof.wav")
    assert "cut short or damaged after 0.01 s" in caplog.text


def test_find_recordings_skips_symlink_loops_duplicates_and_non_audio_files(tmp_path):
    root = tmp_path / "root"
    expected_names = ["abnormal/A.WAV", "deep/er/b, c.Flac"]
    for name in [
        *expected_names,
        ".DS_Store",
        "._A.wav",
        "notes.txt",
        "__MACOSX/A.wav",
        "../far/d.aiff",
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for link, target in {"a": "abnormal", "deep/loop": "..", "self": "self", "z": "../far"}.items():
        (root / link).symlink_to(target)
    assert find_recordings(root) == [root / name for name in [*expected_names, "z/d.aiff"]]


def test_an_unclosed_aiff_raises_instead_of_returning_only_its_start(tmp_path):
    for name, seconds in {"early.aiff": 2, "whole.aiff": 10}.items():
        soundfile.write(tmp_path / name, synthesize_clip(seconds=seconds), SAMPLE_RATE)
    with (tmp_path / "whole.aiff").open("r+b") as file:
        file.write((tmp_path / "early.aiff").read_bytes()[:54])
    with pytest.raises(AsdEdgeError, match=r"goes on past the 2\.0 s"):
        decode_file(tmp_path / "whole.aiff")


def test_read_sample_rate_returns_the_file_rate(tmp_path):
    soundfile.write(tmp_path / "a.flac", synthesize_clip(), 44_100)
    assert read_sample_rate(tmp_path / "a.flac") == 44_100


def test_a_large_trailing_tag_is_not_decoded_as_audio(scorer, tmp_path):
    soundfile.write(tmp_path / "a.wav", synthesize_clip(), SAMPLE_RATE)
    tag = b"id3 " + (300_000).to_bytes(4, "little") + bytes(300_000)
    content = (tmp_path / "a.wav").read_bytes()[8:] + tag
    (tmp_path / "b.wav").write_bytes(b"RIFF" + len(content).to_bytes(4, "little") + content)
    assert scorer.score(tmp_path / "b.wav", "id_00") == scorer.score(tmp_path / "a.wav", "id_00")


def test_read_sample_count_decodes_a_flac_with_no_stored_length(real_data):
    path = real_data / "formats/no-stored-length.flac"
    assert read_sample_count(path, ANY_RATE_FORMAT) == pytest.approx(len(decode_file(path)), abs=1)
    assert read_sample_count(path, ANY_RATE_FORMAT, max_samples=1000) == 1000
