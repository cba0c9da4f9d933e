"""The installed C library, and apps that are built against it."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soxr
from c_programs import ROOT, find_clip_with_status, needs_builds, run_program, to_int16

from asd_edge import __version__
from helpers import SAMPLE_RATE

RELEASE_0_1_APPS = Path(__file__).with_name("release_0_1")
pytestmark = needs_builds


@pytest.fixture(scope="module")
def install_prefix(model_path, tmp_path_factory):
    """The prefix that export/install-c.sh installs, relocated like the root of a firmware image."""
    directory = tmp_path_factory.mktemp("installed")
    script = ROOT / "export/install-c.sh"
    onnxruntime_root = os.environ["ONNXRUNTIME_ROOT"]
    process = run_program(
        script, onnxruntime_root, directory / "original prefix", model_path, check=True
    )
    assert "engine: " in process.stderr
    return Path(shutil.move(directory / "original prefix", directory / "prefix"))


def read_manual_example(language, start=""):
    manual = (ROOT / "docs/c-library.md").read_text()
    return re.search(rf"^```{language}\n({start}.*?)^```", manual, re.MULTILINE | re.DOTALL)[1]


def assert_reports_a_fault(app, model_path, scorer, **variables):
    shutil.copy(model_path, app.parent / "pump.onnx")
    clips = [
        to_int16(find_clip_with_status(scorer, status, "id_00"))
        for status in ("normal", "anomalous")
    ]
    np.concatenate(clips).tofile(app.parent / "stream.s16")
    process = run_program(
        "sh", "-c", '"$0" < stream.s16', app, cwd=app.parent, check=True, **variables
    )
    lines = [line.split() for line in process.stdout.splitlines()]
    assert [fields[0] for fields in lines] == ["normal", "anomalous"]
    expected = [scorer.score(clip, "id_00", sample_rate=SAMPLE_RATE).score for clip in clips]
    assert [float(fields[1]) for fields in lines] == pytest.approx(expected, abs=0.01)
    assert process.stderr == ""


def build_with_cmake(directory, install_prefix):
    run_program("cmake", f"-DCMAKE_PREFIX_PATH={install_prefix}", ".", cwd=directory, check=True)
    run_program("cmake", "--build", directory, check=True)
    return directory / "monitor"


def test_the_manuals_app_builds_and_raises_an_alarm(install_prefix, model_path, scorer, tmp_path):
    (tmp_path / "main.cpp").write_text(read_manual_example("cpp"))
    (tmp_path / "CMakeLists.txt").write_text(read_manual_example("cmake"))
    app = build_with_cmake(tmp_path, install_prefix)
    shutil.copy(model_path, tmp_path / "pump.onnx")
    fault = to_int16(
        soxr.resample(find_clip_with_status(scorer, "anomalous", "id_00"), SAMPLE_RATE, 48_000)
    )
    np.resize(fault, 300 * 48_000).tofile(tmp_path / "stream.s16")
    process = run_program("sh", "-c", '"$0" < stream.s16', app, cwd=tmp_path, check=True)
    assert (process.stdout.count("anomalous"), process.stdout.count("Alarm")) == (150, 1)


def test_the_manuals_app_starts_when_built_without_cmake(install_prefix, model_path, tmp_path):
    (tmp_path / "main.cpp").write_text(read_manual_example("cpp"))
    shutil.copy(model_path, tmp_path / "pump.onnx")
    libraries = str(next(install_prefix.rglob("pkgconfig")).parent)
    build = read_manual_example("sh", "export").replace("/opt/asd-edge/lib", libraries)
    run_program("sh", "-ec", f"{build}./monitor", cwd=tmp_path, stdin="", check=True)


def test_a_cross_build_that_lacks_libsoxr_asks_for_the_devices_root(tmp_path):
    process = run_program(
        *("cmake", "-S", ROOT / "cmake", "-B", tmp_path),
        f"-DONNXRUNTIME_ROOT={os.environ['ONNXRUNTIME_ROOT']}",
        f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/cmake/aarch64-linux-gnu.cmake",
    )
    assert (process.returncode, "-DCMAKE_SYSROOT=" in process.stderr) == (1, True)


def test_a_cpp_app_of_release_0_1_builds_with_find_package(
    install_prefix, model_path, scorer, tmp_path
):
    shutil.copytree(RELEASE_0_1_APPS, tmp_path, dirs_exist_ok=True)
    assert_reports_a_fault(build_with_cmake(tmp_path, install_prefix), model_path, scorer)


def test_a_c_app_of_release_0_1_builds_with_pkg_config(
    install_prefix, model_path, scorer, tmp_path
):
    shutil.copy(RELEASE_0_1_APPS / "main.c", tmp_path)
    pkgconfig_directory = next(install_prefix.rglob("pkgconfig"))
    build = (
        f"pkg-config --exact-version={__version__} asd_edge && cc -std=c99 -Wall -Wpedantic "
        "-Werror -include asd_edge/stream.h main.c -o monitor "
        "$(pkg-config --cflags --libs asd_edge)"
    )
    run_program("sh", "-c", build, cwd=tmp_path, check=True, PKG_CONFIG_PATH=pkgconfig_directory)
    assert_reports_a_fault(
        tmp_path / "monitor", model_path, scorer, LD_LIBRARY_PATH=pkgconfig_directory.parent
    )


def test_library_exports_only_its_api_and_never_prints_or_exits(install_prefix, model_path):
    run_program(install_prefix / "bin/asd-edge-score", model_path, check=True)
    assert not list(install_prefix.rglob("*onnxruntime*"))

    def list_symbols(nm_option):
        table = run_program(
            "nm", "-D", nm_option, next(install_prefix.rglob("libasd_edge.so")), check=True
        )
        return {line.split()[-1].partition("@")[0] for line in table.stdout.splitlines()}

    header = "".join(path.read_text() for path in install_prefix.rglob("*.h"))
    assert list_symbols("--defined-only") == set(re.findall(r"(asd_edge_\w+)\(", header))
    forbidden_symbols = {
        "exit",
        "abort",
        "stdout",
        "stderr",
        "puts",
        "printf",
        "putenv",
        "setlocale",
    }
    assert not list_symbols("--undefined-only") & (
        forbidden_symbols | {"OrtGetApiBase", "pthread_create"}
    )
