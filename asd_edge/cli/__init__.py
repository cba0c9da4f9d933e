"""The `asd-edge` command. Subcommands import their dependencies lazily, for a fast start-up."""

import io
import logging
import os
import sys
from typing import Any

import click

from asd_edge import __version__
from asd_edge.cli import (
    acknowledge,
    alarms,
    bench,
    check,
    clear,
    demo,
    download,
    enroll,
    evaluate,
    explain,
    export,
    freeze,
    info,
    learn,
    log,
    mark,
    mute,
    remove,
    replay,
    report,
    score,
    threshold,
    train,
    undo,
    unmute,
    update,
    velocity,
    watch,
)
from asd_edge.errors import AsdEdgeError
from asd_edge.text import redact_passwords

_EXTRA_BY_PACKAGE = {
    "torch": "train",
    "nnAudio": "train",
    "safetensors": "train",
    "matplotlib": "plot",
    "pooch": "download",
    "tqdm": "download",
    "paho": "gateway",
    "prometheus_client": "gateway",
    "apprise": "notify",
    "flask": "page",
    "waitress": "page",
}


class _CommandGroup(click.Group):
    """A group that reports expected errors without a traceback, and with passwords redacted."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return self._invoke_and_convert_errors(ctx)
        except click.ClickException as error:
            error.message = redact_passwords(error.message)  # type: ignore[misc]
            raise

    def _invoke_and_convert_errors(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AsdEdgeError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            if package not in _EXTRA_BY_PACKAGE:
                raise
            extra = _EXTRA_BY_PACKAGE[package]
            raise click.ClickException(
                f"this command requires {package}: install the extra `{extra}`, "
                f'with pip install ".[{extra}]"'
            ) from error
        except BrokenPipeError:
            raise  # click handles it, and exits without a message.
        except OSError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors.")
def main(quiet: bool) -> None:
    """Detect failing machines from their audio."""
    # Disable TF32 before PyTorch initialises CUDA. Unlike the CUDA provider's option, this
    # variable does not slow fp16 down.
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that stdout cannot encode must not abort a batch.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("asd_edge")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    is_secondary_rank = os.environ.get("RANK", "0") != "0"  # Under torchrun, only rank 0 reports.
    level = logging.WARNING if quiet else logging.INFO
    logger.setLevel(logging.ERROR if is_secondary_rank else level)


for _command in (
    acknowledge.acknowledge,
    alarms.alarms,
    bench.bench,
    check.check,
    clear.clear,
    demo.demo,
    download.download,
    enroll.enroll,
    evaluate.evaluate,
    explain.explain,
    export.export,
    freeze.freeze,
    info.info,
    learn.learn,
    log.log,
    mark.mark,
    mute.mute,
    remove.remove,
    replay.replay,
    report.report,
    score.score,
    threshold.threshold,
    train.train,
    undo.undo,
    unmute.unmute,
    update.update,
    velocity.velocity,
    watch.watch,
):
    main.add_command(_command)
