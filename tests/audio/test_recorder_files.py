"""Files as recorders, phones and cameras write them."""

import os
import struct

import av
import numpy as np
import pytest
import soundfile
import soxr

from asd_edge import AsdEdgeError, Status, check
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.file_discovery import find_recordings
from asd_edge.audio.files import read_file_blocks, read_sample_count, read_sample_rate, read_span
from asd_edge.audio.samples import AudioFormat
from asd_edge.status import DEFECT_WARNINGS
from helpers import SAMPLE_RATE, run_cli, synthesize_clip

ANY_RATE_FORMAT = AudioFormat(SAMPLE_RATE, min_sample_rate=1)
INT16_SAMPLES = (synthesize_clip(seconds=4) * 2**15).astype("<i2")
FLOAT_SAMPLES = INT16_SAMPLES.astype(np.float32) / 2**15
PHONE_CODECS = {
    "m4a": "aac",
    "aac": "aac",
    "mp4": "aac",
    "mov": "aac",
    "ts": "aac",
    "webm": "libopus",
    "mkv": "flac",
    "mp3": "mp3",
}


def decode_file(path):
    diagnostics = DecodeDiagnostics()
    return np.concatenate([*read_file_blocks(path, ANY_RATE_FORMAT, diagnostics)]), diagnostics


def write_wav(path, pcm, *, bits=16, sample_bytes=2, channels=1, riff_size=None, data_size=None):
    frame_bytes = sample_bytes * channels
    riff_size, data_size = (
        36 + len(pcm) if riff_size is None else riff_size,
        len(pcm) if data_size is None else data_size,
    )
    format_chunk = struct.pack(
        "<IHHIIHH", 16, 1, channels, SAMPLE_RATE, SAMPLE_RATE * frame_bytes, frame_bytes, bits
    )
    sizes = [struct.pack("<I", size) for size in (riff_size, data_size)]
    path.write_bytes(b"RIFF" + sizes[0] + b"WAVEfmt " + format_chunk + b"data" + sizes[1] + pcm)
    return path


def encode_file(path, audio, codec, rate=48_000, video_codec=None, **options):
    """Write a stereo file with `audio` in the left channel and zeros in the right.

    With `video_codec`, it also has a video of noise.
    """
    left = soxr.resample(audio, SAMPLE_RATE, rate)
    if codec == "mp3":
        soundfile.write(path, np.column_stack([left, 0 * left]), rate)
        return path
    frame = av.AudioFrame.from_ndarray(np.stack([left, 0 * left]), "fltp", "stereo")
    frame.sample_rate, frame.pts = rate, 0
    with av.open(str(path), "w", options=options) as file:
        track = file.add_stream(codec, rate=rate)
        track.codec_context.bit_rate = 256_000
        if video_codec:
            video = file.add_stream(video_codec, rate=25, width=32, height=32)
            for index in range(round(25 * len(left) / rate)):
                pixels = np.random.default_rng(index).integers(0, 256, (32, 32), np.uint8)
                file.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
            file.mux(video.encode(None))
        file.mux([*track.encode(frame), *track.encode(None)])
    return path


DATA_BYTES = INT16_SAMPLES.nbytes


@pytest.mark.parametrize(
    ("riff_size", "data_size"),
    [
        pytest.param(36, 0, id="never closed"),
        pytest.param(0, 0, id="zeros"),
        pytest.param(8, 0, id="libsndfile never closed"),
        pytest.param(36 + DATA_BYTES, 0, id="only the outer size"),
        pytest.param(36 + DATA_BYTES, 4000, id="a stale inner size"),
        pytest.param(36 + 4000, 4000, id="the first buffer"),
        pytest.param(36 + DATA_BYTES - 8000, DATA_BYTES - 8000, id="updated periodically"),
        pytest.param(80 + DATA_BYTES, 44 + DATA_BYTES, id="the header included in the data size"),
    ],
)
def test_a_wav_with_incorrect_header_sizes_is_read_completely(tmp_path, riff_size, data_size):
    path = write_wav(
        tmp_path / "a.wav", INT16_SAMPLES.tobytes(), riff_size=riff_size, data_size=data_size
    )
    samples, diagnostics = decode_file(path)
    np.testing.assert_array_equal(samples, FLOAT_SAMPLES)
    assert diagnostics == DecodeDiagnostics()
    assert read_sample_count(path, ANY_RATE_FORMAT) == len(FLOAT_SAMPLES)
    np.testing.assert_array_equal(
        read_span(path, ANY_RATE_FORMAT, 50_000, 99), FLOAT_SAMPLES[50_000:50_099]
    )


@pytest.mark.parametrize("trailer", [bytes(4000), b"ID3\3" + bytes(range(256)) * 9])
def test_trailing_padding_or_a_tag_is_not_decoded_as_audio(tmp_path, trailer):
    path = write_wav(
        tmp_path / "a.wav",
        INT16_SAMPLES.tobytes() + trailer,
        riff_size=36 + DATA_BYTES,
        data_size=DATA_BYTES,
    )
    np.testing.assert_array_equal(decode_file(path)[0], FLOAT_SAMPLES)


@pytest.mark.parametrize("sizes", [{}, {"riff_size": 36, "data_size": 0}])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("bits", "mask"), [(24, -1), (24, 0xFFFFFF), (32, 0xFFFFFF)])
def test_24_bit_samples_in_32_bit_words_are_rescaled(tmp_path, bits, mask, channels, sizes):
    int32_samples = np.outer((INT16_SAMPLES.astype("<i4") << 8) & mask, [1, 0][:channels]).astype(
        "<i4"
    )
    sample_format = {"bits": bits, "sample_bytes": 4, "channels": channels}
    path = write_wav(tmp_path / "a.wav", int32_samples.tobytes(), **sample_format, **sizes)
    np.testing.assert_array_equal(decode_file(path)[0], FLOAT_SAMPLES)
    np.testing.assert_array_equal(
        read_span(path, ANY_RATE_FORMAT, 50_000, 99), FLOAT_SAMPLES[50_000:50_099]
    )


def test_ambiguous_24_bit_samples_are_reported_and_not_rescaled(scorer, tmp_path):
    path = write_wav(
        tmp_path / "a.wav", (INT16_SAMPLES.astype("<i4") << 8).tobytes(), bits=32, sample_bytes=4
    )
    np.testing.assert_array_equal(decode_file(path)[0], FLOAT_SAMPLES / 256)
    result = scorer.score(path, "id_00")
    assert result.status is Status.SILENT
    assert "S24_LE" in result.message


@pytest.mark.parametrize("silent_channel", [0, -1 / 2**15, synthesize_clip(take=7) / 1000])
def test_a_silent_channel_reports_the_channel_with_signal(scorer, tmp_path, silent_channel):
    frames = np.column_stack([np.zeros(2 * SAMPLE_RATE) + silent_channel, synthesize_clip()])
    soundfile.write(tmp_path / "a.wav", frames, SAMPLE_RATE)
    for result in scorer.score_batch(
        [tmp_path / "a.wav", frames], "id_00", sample_rate=SAMPLE_RATE
    ):
        assert result.status is Status.SILENT
        assert "use --channel 1" in result.message
    assert scorer.score(frames[:, ::-1], "id_00", sample_rate=SAMPLE_RATE).message is None


@pytest.mark.parametrize(("suffix", "codec"), PHONE_CODECS.items())
def test_phone_and_camera_files_score_like_the_source_audio(scorer, tmp_path, suffix, codec):
    path = encode_file(tmp_path / f"a.{suffix}", synthesize_clip(fault="whine"), codec)
    assert find_recordings(tmp_path) == [path]
    assert read_sample_rate(path) == 48_000
    result = scorer.score(path, "id_00")
    expected = scorer.score(synthesize_clip(fault="whine"), "id_00", sample_rate=SAMPLE_RATE)
    expected_message = None if codec == "flac" else DEFECT_WARNINGS[Status.LOSSY]
    assert (result.status, result.message) == (Status.ANOMALOUS, expected_message)
    assert result.score == pytest.approx(expected.score, rel=0.15)


@pytest.mark.parametrize("suffix", ["m4a", "aac", "mp3", "webm", "mkv", "ts"])
def test_read_span_of_a_compressed_file_matches_the_decoded_file(tmp_path, suffix):
    path = encode_file(tmp_path / f"a.{suffix}", FLOAT_SAMPLES, PHONE_CODECS[suffix])
    decoded, _ = decode_file(path)
    assert read_sample_count(path, ANY_RATE_FORMAT) == pytest.approx(len(decoded), abs=1)
    for start in (0, 50_000):
        span = read_span(path, ANY_RATE_FORMAT, start, 8000)
        assert np.corrcoef(span, decoded[start:][:8000])[0, 1] > 0.99


@pytest.mark.parametrize("suffix", ["m4a", "aac", "webm", "mp3"])
def test_leading_zeros_are_repaired_after_lossy_coding(scorer, tmp_path, suffix):
    dither = np.random.default_rng(0).integers(-1, 2, SAMPLE_RATE // 5) / 2**15
    audio = np.concatenate([dither, synthesize_clip()], dtype=np.float32)
    path = encode_file(tmp_path / f"a.{suffix}", audio, PHONE_CODECS[suffix])
    assert scorer.score(path, "id_00").status.is_verdict


def test_zero_padding_in_the_last_packet_is_trimmed(tmp_path):
    path = encode_file(tmp_path / "a.aac", FLOAT_SAMPLES[: 40 * 1024 + 10], "aac", SAMPLE_RATE)
    assert np.std(decode_file(path)[0][-200:]) > np.std(FLOAT_SAMPLES) / 1000


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("mp4", "aac", {"movflags": "faststart"}),
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"write_xing": "0"}),
        ("ogg", "libopus", {"page_duration": "200000"}),
        ("oga", "flac", {"page_duration": "200000"}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"live": "1"}),
    ],
)
def test_only_a_truncated_file_sets_the_truncation_warning(tmp_path, capfd, suffix, codec, options):
    rate = 32_000 if suffix == "mp3" else 48_000
    path = encode_file(tmp_path / f"a.{suffix}", FLOAT_SAMPLES[:32_000], codec, rate, **options)
    assert decode_file(path)[1].truncation_warning is None
    os.truncate(path, path.stat().st_size // 2)
    samples, diagnostics = decode_file(path)
    assert len(samples) == pytest.approx(16_000, rel=0.3)
    assert "cut short" in diagnostics.truncation_warning
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("suffix", "codec", "video_codec"),
    [
        ("ac3", "ac3", None),
        ("eac3", "eac3", None),
        ("mp2", "mp2", None),
        ("wav", "libmp3lame", None),
        ("wv", "wavpack", None),
        ("oga", "flac", None),
        ("ts", "ac3", None),
        ("vob", "ac3", None),
        ("ogv", "libopus", "libvpx"),
        ("ts", "mp2", "mpeg2video"),
        ("m2ts", "ac3", "mpeg2video"),
        ("avi", "libmp3lame", "mpeg4"),
    ],
)
def test_a_cut_inside_any_stream_is_reported(tmp_path, suffix, codec, video_codec):
    rate = 32_000 if codec == "libmp3lame" else 48_000
    path = encode_file(tmp_path / f"a.{suffix}", FLOAT_SAMPLES[:32_000], codec, rate, video_codec)
    content = path.read_bytes()
    for trailer in (b"", b"TAG" + bytes(125)):
        path.write_bytes(content + trailer)
        assert decode_file(path)[1].truncation_warning is None
    for fraction in (0.61, 0.73, 0.87):
        path.write_bytes(content[: int(fraction * len(content)) | 1])
        assert "cut short" in decode_file(path)[1].truncation_warning


def test_an_ogg_flac_that_is_cut_between_pages_sets_the_truncation_warning(tmp_path):
    content = (path := encode_file(tmp_path / "a.oga", FLOAT_SAMPLES, "flac")).read_bytes()
    path.write_bytes(content[: content.rindex(b"OggS")])
    assert "cut short" in decode_file(path)[1].truncation_warning


def test_chained_ogg_streams_are_read_completely(tmp_path):
    paths = [tmp_path / name for name in ("a.ogg", "b.ogg")]
    for path in paths:
        soundfile.write(path, FLOAT_SAMPLES, SAMPLE_RATE)
    paths[0].write_bytes(b"".join(path.read_bytes() for path in paths))
    samples, diagnostics = decode_file(paths[0])
    assert len(samples) == pytest.approx(2 * len(FLOAT_SAMPLES), rel=0.02)
    assert diagnostics.truncation_warning is None


def test_a_complete_caf_file_of_unknown_length_is_not_truncated(tmp_path):
    soundfile.write(path := tmp_path / "a.caf", FLOAT_SAMPLES[:20_000], SAMPLE_RATE)
    header, tag, rest = path.read_bytes().partition(b"data")
    path.write_bytes(content := header + tag + struct.pack(">q", -1) + rest[8:])
    assert decode_file(path)[1].truncation_warning is None
    path.write_bytes(header + tag + rest[: len(content) // 2])
    assert "cut short" in decode_file(path)[1].truncation_warning


def test_checking_a_truncated_mp3_prints_nothing(tmp_path, capfd):
    soundfile.write(path := tmp_path / "a.mp3", FLOAT_SAMPLES, SAMPLE_RATE)
    os.truncate(path, path.stat().st_size * 3 // 4)
    check(tmp_path, "pump")
    assert "Xing" not in capfd.readouterr().err


def test_an_mp3_whose_second_half_is_zeros_sets_the_truncation_warning(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", FLOAT_SAMPLES, SAMPLE_RATE)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert "cut short" in decode_file(path)[1].truncation_warning


def test_an_ogg_that_is_cut_in_its_last_page_sets_the_truncation_warning(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", FLOAT_SAMPLES, SAMPLE_RATE)
    os.truncate(path, path.stat().st_size - 50)
    assert "cut short" in decode_file(path)[1].truncation_warning


@pytest.mark.parametrize(
    ("suffix", "trailer"),
    [("mp3", bytes(700)), ("mp3", b"APETAGEX" + bytes(60)), ("ogg", b"TAG" + bytes(125))],
)
def test_a_trailer_after_compressed_audio_is_not_a_truncation(tmp_path, suffix, trailer):
    soundfile.write(path := tmp_path / f"a.{suffix}", FLOAT_SAMPLES, SAMPLE_RATE)
    path.write_bytes(path.read_bytes() + trailer)
    samples, diagnostics = decode_file(path)
    assert (len(samples), diagnostics.truncation_warning) == (len(FLOAT_SAMPLES), None)


def test_a_tag_that_is_not_utf_8_changes_no_sample(tmp_path):
    path = encode_file(tmp_path / "a.m4a", FLOAT_SAMPLES, "aac")
    expected_samples, content = decode_file(path)[0], path.read_bytes()
    assert b"SoundHandler" in content
    path.write_bytes(content.replace(b"SoundHandler", "Pompe à côté".encode("latin-1")))
    np.testing.assert_array_equal(decode_file(path)[0], expected_samples)


def test_a_video_without_an_audio_track_raises(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as file:
        track = file.add_stream("mpeg4", rate=1)
        file.mux([*track.encode(av.VideoFrame(64, 64, "yuv420p")), *track.encode(None)])
    with pytest.raises(AsdEdgeError, match="no sound track"):
        decode_file(tmp_path / "a.mov")


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_file(tmp_path / "other.aac", FLOAT_SAMPLES, "aac")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.aac\n")
    with pytest.raises(AsdEdgeError, match="not audio"):
        decode_file(tmp_path / "a.mp4")


def test_scoring_a_wav_does_not_import_ffmpeg(model_path, tmp_path):
    path = write_wav(tmp_path / "a.wav", INT16_SAMPLES.tobytes())
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_cli("score", model_path, path, "--id", "id_00", env=environment)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "soundfile" in imported
    assert "av" not in imported


def test_train_reports_the_channel_with_signal(cli, tmp_path):
    (tmp_path / "pump").mkdir()
    soundfile.write(tmp_path / "pump/a.wav", np.outer(FLOAT_SAMPLES, [0, 1]), SAMPLE_RATE)
    result = cli("train", "--data", tmp_path)
    assert result.exit_code == 1
    assert "use --channel 1" in result.stderr
