"""The WAV and raw PCM formats that recorders write to a pipe."""

import io

import numpy as np
import pytest
import soundfile
import soxr

from asd_edge.audio.pcm_stream import PcmFormat, PcmStreamDecoder
from asd_edge.audio.samples import AudioFormat
from gateway_helpers import list_window_records, synthesize_pcm
from helpers import SAMPLE_RATE, parse_json_lines

FRAMES = np.stack([synthesize_pcm("n"), synthesize_pcm("F")], axis=1)[:3000]
AUDIO_FORMAT = AudioFormat(SAMPLE_RATE, 1)


def encode_audio(frames, subtype="PCM_16", container="WAV", rate=SAMPLE_RATE):
    content = io.BytesIO()
    soundfile.write(content, frames / 2**15, rate, subtype, format=container)
    return content.getvalue()


def decode_in_chunks(content, size, raw=None):
    stream = PcmStreamDecoder(raw, AUDIO_FORMAT)
    items = [
        i
        for offset in range(0, len(content), size)
        for i in stream.push(content[offset : offset + size])
    ]
    return np.concatenate(
        [AUDIO_FORMAT.to_mono(item) for item in items if not isinstance(item, PcmFormat)]
    )


def replace_data_size(wav, size):
    return wav[:40] + size.to_bytes(4, "little") + wav[44:]


WAV, LOW_24 = encode_audio(FRAMES), FRAMES.astype("<i4") << 8
STREAMS = {
    **{name: encode_audio(FRAMES, name) for name in ("PCM_16", "PCM_24", "PCM_32", "FLOAT")},
    **{name: encode_audio(FRAMES, "PCM_24", name) for name in ("WAVEX", "RF64")},
    **{f"size {size}": replace_data_size(WAV, size) for size in (0, 400, 2**31, 2**32 - 1)},
    "a tag before": WAV[:36] + b"LIST\x1a\0\0\0INFOISFT\x0e\0\0\0Lavf59.27.100\0" + WAV[36:],
    "a tag that says data": WAV[:36] + b"JUNK\x0c\0\0\0metadata    " + WAV[36:],
    "a tag after": WAV + b"LIST\4\0\0\0INFO",
    "one after another": encode_audio(FRAMES[:999])
    + b"LIST\4\0\0\0INFO"
    + encode_audio(FRAMES[999:], "FLOAT"),
    "24 bits in 32": encode_audio(FRAMES, "PCM_32")[:34]
    + b"\x18\0data\0\0\0\x80"
    + LOW_24.tobytes(),
}


@pytest.mark.parametrize("size", [7, 2**16])
@pytest.mark.parametrize("name", STREAMS)
def test_a_wav_header_is_parsed_and_never_decoded_as_audio(name, size):
    actual = decode_in_chunks(STREAMS[name], size, PcmFormat.from_alsa_format(8000, 1, "S16_LE"))
    np.testing.assert_array_equal(actual, FRAMES[:, 0] / 2**15)


@pytest.mark.parametrize(
    ("sample_format", "content"),
    [
        ("S16_LE", FRAMES.tobytes()),
        ("S24_LE", LOW_24.tobytes()),
        ("S24_LE", (LOW_24 & 0xFFFFFF).tobytes()),
        ("S24_3LE", encode_audio(FRAMES, "PCM_24", "RAW")),
        ("S32_LE", (LOW_24 << 8).tobytes()),
        ("FLOAT_LE", encode_audio(FRAMES, "FLOAT", "RAW")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_raw_samples_are_read_in_their_stated_format(sample_format, content):
    actual = decode_in_chunks(
        content, 1001, PcmFormat.from_alsa_format(SAMPLE_RATE, 2, sample_format)
    )
    np.testing.assert_array_equal(actual, FRAMES[:, 0] / 2**15)


@pytest.fixture
def watch_stdin(cli, model_path):
    def watch(content, *argv):
        result = cli("watch", model_path, "-", "--id", "id_00", *argv, input=content)
        return result.exit_code, list_window_records(parse_json_lines(result.stdout))

    return watch


@pytest.mark.parametrize("argv", [(), ("--rate", 44_100, "--channels", 1)])
def test_the_output_of_arecord_is_scored_like_the_file(watch_stdin, scorer, argv):
    left = soxr.resample(synthesize_pcm("nFn"), SAMPLE_RATE, 48_000)
    left[:9600] = 0  # The microphone starts.
    exit_code, records = watch_stdin(
        encode_audio(np.outer(left, [1, 0]), "PCM_32", rate=48_000), *argv
    )
    expected = [r.score for r in scorer.score_windows(left, "id_00", sample_rate=48_000)]
    assert exit_code == 0
    assert [record["score"] for record in records] == pytest.approx(expected, rel=0.05, abs=0.3)


def test_a_live_microphone_on_the_other_channel_is_named(watch_stdin):
    _, (record,) = watch_stdin(encode_audio(np.outer(synthesize_pcm("n"), [0, 1])))
    assert "channel 1 has the sound" in record["message"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (FRAMES.tobytes(), "needs its --rate"),
        (encode_audio(FRAMES, container="FLAC"), "header is not WAV's"),
        (encode_audio(FRAMES, "IMA_ADPCM"), "compressed"),
        (encode_audio(FRAMES, rate=4000), "bandwidth is too low"),
    ],
    ids=["raw", "flac", "adpcm", "slow"],
)
def test_an_unreadable_stream_stops_with_the_cause(watch_stdin, content, expected_message):
    exit_code, (record,) = watch_stdin(content)
    assert (exit_code, record["status"]) == (1, "error")
    assert expected_message in record["message"]
