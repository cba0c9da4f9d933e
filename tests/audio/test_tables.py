"""Tables as data loggers save them: text, MAT, NPY and TDMS."""

import logging
import sys
import tracemalloc

import h5py
import nptdms
import numpy as np
import pytest
import soundfile
from scipy.io import savemat

from asd_edge import TableOptions
from asd_edge.audio.diagnostics import DecodeDiagnostics
from asd_edge.audio.file_discovery import find_recordings
from asd_edge.audio.files import open_recording, read_file_blocks, read_span
from asd_edge.audio.samples import AudioFormat
from asd_edge.audio.tables import text
from asd_edge.errors import AudioError

RATE = 3200
SAMPLES = np.random.default_rng(0).normal(0, 0.3, 3000).round(5)
OTHER_SAMPLES = SAMPLES[::-1].copy()
TIMES = np.arange(len(SAMPLES)) / RATE


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 2**13)


def read_table(path, diagnostics=None, **options):
    """Return (sample rate, frames)."""
    with open_recording(path, TableOptions(**options)) as recording:
        blocks = recording.read_blocks(1000, diagnostics or DecodeDiagnostics())
        return recording.sample_rate, np.concatenate(list(blocks))


def assert_reads_samples(path, **options):
    rate, frames = read_table(path, **options)
    assert rate == RATE
    np.testing.assert_allclose(frames, SAMPLES[:, None], atol=1e-6)


def format_rows(template="{s:.6f},{x}", times=TIMES):
    return [
        template.format(s=t, ms=1000 * t, minutes=t / 60, x=x, y=y, n=n, clock=format_clock(t))
        for n, (t, x, y) in enumerate(zip(times, SAMPLES, OTHER_SAMPLES, strict=True))
    ]


def format_clock(seconds):
    """The clock passes midnight after 0.3 s."""
    time = np.datetime64("2026-05-09T23:59:59.7") + np.timedelta64(round(1e6 * seconds), "us")
    return str(time).replace("T", " ")


def write_lines(directory, lines, name="table.csv", **options):
    (directory / name).write_text("\n".join(lines) + "\n", **options)
    return directory / name


@pytest.mark.parametrize("decimal_separator", ".,")
@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("time_s;accel_g", "{s:.6f};{x}"),
        ("Time (ms)\tAccel", "{ms:.0f}\t{x}"),
        ("Logger 7\n\nSerial|1234\nTime|Accel\nms|m/s2", "{ms:.3f}|{x}"),
        ("# Time [s]   Accel [g]", "  {s:.7e}   {x:.5e}"),
        ('"t","accel"', '"{s:.6f}","{x}"'),
        ("index;timestamp;accel;state", "{n};{clock};{x};ok;"),
        ("", "{s:.6f};{x}"),
        ("Sample rate: 3.2 kHz\naccel", "{x}"),
        ("Sampling Frequency (Hz);3200\nsample;value", "{n};{x}"),
        ("Time [min];accel", "{minutes:.9f};{x}"),
        ("Range;Serial\n16;1234\ntime_s;accel", "{s:.6f};{x}"),
        ("Sample rate\t3200\nSeparator\tTab\nSamples\t3000\nX_Value\taccel\tComment", "\t{x}"),
        ("FS = 2000 dps\nODR = 3200\ng", "{x}"),
        ("Sample rate: 3200 S/s", "{x}"),
    ],
)
def test_text_layouts_give_the_same_samples(tmp_path, header, template, decimal_separator):
    lines = [line.replace(".", decimal_separator) for line in [header, *format_rows(template)]]
    assert_reads_samples(write_lines(tmp_path, lines))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_empty_rows_and_a_footer(tmp_path, encoding):
    rows = format_rows()
    lines = ["Température 20 °C,", "time_s,m/s²", *rows[:9], ",", *rows[9:], "", "Total,12.5"]
    assert_reads_samples(write_lines(tmp_path, lines, encoding=encoding, newline="\r\n"))


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("accel", "{x}"),
        ("time,accel", "{ms:.4f},{x}"),
        ("", "{n},{x}"),
        ("FS: 2000 mg\naccel", "{x}"),
        ("Sampling rate: 1000 us\naccel", "{x}"),
    ],
)
def test_an_unstated_rate_is_not_guessed(tmp_path, header, template):
    path = write_lines(tmp_path, [header, *format_rows(template)])
    with pytest.raises(AudioError, match=r"sample rate is unknown.*--rate"):
        read_table(path)
    assert_reads_samples(path, rate=RATE)


def test_a_rate_that_contradicts_the_file_is_rejected(tmp_path):
    with pytest.raises(AudioError, match="--rate is 8000 Hz, but the file states 3200 Hz"):
        read_table(write_lines(tmp_path, format_rows()), rate=8000)


@pytest.mark.parametrize("gap_index", [500, 2900])
def test_a_gap_in_the_time_column_is_rejected(tmp_path, gap_index):
    times = TIMES + 0.05 * (np.arange(len(TIMES)) >= gap_index)
    path = write_lines(tmp_path, ["time_s,accel", *format_rows(times=times)])
    savemat(tmp_path / "gap.mat", {"t": times, "accel": SAMPLES})
    for table_path in (path, tmp_path / "gap.mat"):
        with pytest.raises(AudioError, match=r"jumps by 0\.05 s"):
            read_table(table_path)
        assert_reads_samples(table_path, rate=RATE)


def test_several_signals_are_listed_and_selected_by_name(tmp_path):
    path = write_lines(tmp_path, ["t,Fan [m/s2],Drive [m/s2]", *format_rows("{s:.6f},{y},{x}")])
    for column in (None, "motor", "*"):
        with pytest.raises(AudioError, match=r"among 'Fan \[m/s2\]', 'Drive \[m/s2\]'$"):
            read_table(path, column=column)
    for column in ("drive", "Drive [m/s2]", "dr*"):
        assert_reads_samples(path, column=column)
    _, frames = read_table(path, column="drive, fan")
    np.testing.assert_allclose(frames, np.c_[SAMPLES, OTHER_SAMPLES], atol=1e-6)


@pytest.mark.parametrize("processing", ['"","","Smp","Smp"', '"","","",""'])
@pytest.mark.parametrize("units", ['"TS","RN","mV/V","g"', '"","","","g"'])
def test_a_toa5_table_has_its_names_in_the_second_row(tmp_path, units, processing):
    header = [
        '"TOA5","Mill","CR6","1207","CR6.Std.12","CPU:vibration.CR6","40112","Fast"',
        '"TIMESTAMP","RECORD","Accel(1)","Accel(2)"',
        units,
        processing,
    ]
    path = write_lines(tmp_path, [*header, *format_rows('"{clock}",{n},{y},{x}')], "mill.dat")
    with pytest.raises(AudioError, match=r"among 'Accel\(1\).*', 'Accel\(2\) \[g\]'$"):
        read_table(path)
    assert_reads_samples(path, column="accel(2)")


def test_columns_named_x_y_and_z_are_three_channels(tmp_path):
    rows = format_rows("{s:.6f},{x},{y},21.5,0.5")
    _, frames = read_table(write_lines(tmp_path, ["t,AccZ,AccY,max_temp,AccX", *rows]))
    np.testing.assert_allclose(frames, np.c_[0.5 + 0 * TIMES, OTHER_SAMPLES, SAMPLES], atol=1e-6)
    rows = format_rows("{s:.6f}" + ",{x}" * 6)
    with pytest.raises(AudioError, match="has 6 signals"):
        read_table(write_lines(tmp_path, ["t,ax,ay,az,gx,gy,gz", *rows], "imu.csv"))


@pytest.mark.parametrize("line", ["0.78125,", "0.78125,n/a", "time_s,accel"])
def test_an_invalid_row_is_reported_by_line_number(tmp_path, line):
    lines = ["time_s,accel", *format_rows()]
    lines[2501] = line
    with pytest.raises(AudioError, match=f"line 2502 is '{line}'"):
        read_table(write_lines(tmp_path, lines))


def test_thousands_separators_are_not_read_as_decimals(tmp_path):
    rows = [f"{t:.6f};{round(5000 * x):,}" for t, x in zip(TIMES, SAMPLES, strict=True)]
    with pytest.raises(AudioError, match="thousands separator"):
        read_table(write_lines(tmp_path, rows))


def test_a_partial_last_row_is_a_truncation_warning(tmp_path):
    diagnostics = DecodeDiagnostics()
    _, frames = read_table(write_lines(tmp_path, [*format_rows(), "0.93"]), diagnostics)
    assert len(frames) == len(SAMPLES)
    assert "cut short" in diagnostics.truncation_warning


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_spans_are_the_same_with_and_without_seek_points(tmp_path, encoding):
    samples, audio_format = np.tile(SAMPLES, 4), AudioFormat(1000, 1000)
    path = write_lines(tmp_path, ["fs = 1000", *map(str, samples)], encoding=encoding)
    for start in (9000, 7001, 9000, 11_500):
        span = read_span(path, audio_format, start, 500)
        np.testing.assert_allclose(span, samples[start : start + 500], atol=1e-6)


def test_a_long_text_table_is_read_in_bounded_memory(tmp_path):
    path = write_lines(tmp_path, ["fs = 3200", *list(map(str, SAMPLES)) * 40])
    read_table(path)  # Caches the layout, whose cost does not depend on the length.
    tracemalloc.start()
    sample_count = sum(map(len, read_file_blocks(path, AudioFormat(RATE, RATE))))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample_count == 40 * len(SAMPLES)
    assert peak_bytes < 4 * sample_count


@pytest.mark.parametrize(
    "variables",
    [
        {"accel": SAMPLES, "Fs": RATE, "rpm": 1797, "note": "drive end"},
        {"run": {"data": SAMPLES[:, None], "sample_rate": RATE}, "other": {"fs": 48_000}},
        {"bearing": {"gs": SAMPLES, "sr": RATE, "rate": 25}},
        {"data": np.c_[TIMES, SAMPLES]},
        {"time_ms": 1000 * TIMES, "X097_DE_time": SAMPLES},
    ],
)
def test_mat_files_that_state_their_rate(tmp_path, variables):
    savemat(tmp_path / "table.mat", variables)
    assert_reads_samples(tmp_path / "table.mat")


@pytest.mark.parametrize(("name", "version"), [("a.mat", "4"), ("a.mat", "5"), ("a.wav", "5")])
def test_a_mat_file_is_never_decoded_as_audio(tmp_path, name, version):
    path = tmp_path / name
    savemat(path, {"X097_DE_time": SAMPLES, "X097_FE_time": OTHER_SAMPLES}, False, version)
    with pytest.raises(AudioError, match="among 'X097_DE_time', 'X097_FE_time'"):
        read_table(path)
    with pytest.raises(AudioError, match="sample rate is unknown"):
        read_table(path, column="*DE_time")
    assert_reads_samples(path, column="*DE_time", rate=RATE)


def test_mat_version_7_3(tmp_path):
    path = tmp_path / "table.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["run/accel"], file["run/fs"] = SAMPLES[None], [[float(RATE)]]
        file["note"] = np.arange(200, dtype=np.uint16)[:, None] % 7
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_reads_samples(path)


def test_numpy_files(tmp_path):
    np.save(tmp_path / "vector.npy", SAMPLES.astype(">f8"))
    assert_reads_samples(tmp_path / "vector.npy", rate=RATE)
    np.save(tmp_path / "rows.npy", np.array([OTHER_SAMPLES, SAMPLES]))
    assert_reads_samples(tmp_path / "rows.npy", rate=RATE, column="2")
    np.save(tmp_path / "records.npy", np.rec.fromarrays([TIMES, SAMPLES], names="t,accel"))
    assert_reads_samples(tmp_path / "records.npy")
    np.savez(tmp_path / "archive.npz", accel=SAMPLES, fs=RATE)
    assert_reads_samples(tmp_path / "archive.npz")
    np.savez(tmp_path / "pickled.npz", accel=SAMPLES.astype(object))
    with pytest.raises(AudioError, match="allow_pickle"):
        read_table(tmp_path / "pickled.npz", rate=RATE)


def write_tdms(path):
    with nptdms.TdmsWriter(str(path)) as writer:
        for part in np.split(SAMPLES, 3):
            writer.write_segment(
                [
                    nptdms.ChannelObject(
                        "Run", "Slow", part[::4].copy(), {"wf_increment": 1 / 800}
                    ),
                    nptdms.ChannelObject("Run", "Accel", part, {"wf_increment": 1 / RATE}),
                ]
            )
    return path


def test_tdms_channels_have_their_own_rates(tmp_path):
    path, diagnostics = write_tdms(tmp_path / "table.tdms"), DecodeDiagnostics()
    assert_reads_samples(path, column="accel")
    with pytest.raises(AudioError, match="differ in length or sample rate"):
        read_table(path, column="Run/Accel,Run/Slow")
    path.write_bytes(path.read_bytes()[:-800])
    assert len(read_table(path, diagnostics, column="accel")[1]) < len(SAMPLES)
    assert "cut short" in diagnostics.truncation_warning


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    path = write_tdms(tmp_path / "table.tdms")
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(AudioError, match="require nptdms: install the extra `vibration`"):
        read_table(path)


@pytest.mark.parametrize("suffix", [".mat", ".npy", ".npz", ".tdms", ".csv"])
def test_a_damaged_table_is_an_audio_error(tmp_path, suffix):
    (path := tmp_path / f"damaged{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(AudioError):
        read_table(path, rate=RATE)


@pytest.mark.parametrize(
    "template", ["00:{s:09.6f},{x}", "{s:.6f}s,{x}", "{x},0x{n:04X}", "{s:.6f},{x},frame {n}"]
)
def test_samples_with_a_distinct_text_in_each_row_are_not_skipped(tmp_path, template):
    path = write_lines(tmp_path, format_rows(template))
    assert find_recordings(tmp_path) == [path]
    assert_reads_samples(path, rate=RATE)


def test_discovery_finds_tables_of_samples_and_logs_every_other(tmp_path, caplog):
    soundfile.write(tmp_path / "clip.wav", SAMPLES, RATE)
    write_lines(tmp_path, format_rows(), "run.csv")
    write_lines(tmp_path, format_rows("{x}"), "no_rate.txt")
    np.save(tmp_path / "run.npy", SAMPLES)
    write_lines(tmp_path, format_rows("{n},1"), "labels.csv")
    write_lines(tmp_path, ["Recorded on pump 3."], "README.txt")
    write_lines(tmp_path, format_rows("clip_{n}.wav,{x}"), "scores.csv")
    write_lines(tmp_path, ["PK"], "run.xlsx")
    warned_paths = [
        write_lines(tmp_path, format_rows()[:20], "short.csv"),
        write_lines(tmp_path, ["t_s,c", *format_rows("{n},{x}")], "trend.csv"),
    ]
    with caplog.at_level(logging.INFO):
        names = [path.name for path in find_recordings(tmp_path)]
    assert names == ["clip.wav", "no_rate.txt", "run.csv", "run.npy"]
    for path in warned_paths:
        assert [r.levelno for r in caplog.records if str(path) in r.message] == [logging.WARNING]
    assert caplog.messages[len(warned_paths) :] == [
        "skipped 6 files by type: 4 '.csv', 1 '.txt', 1 '.xlsx'. If .xlsx holds samples, save it "
        "as CSV"
    ]
