"""`asd-edge watch`."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from asd_edge import limits
from asd_edge.cli import options
from asd_edge.cli.output import format_cell
from asd_edge.cli.score import log_engine_choice
from asd_edge.text import is_network_address

if TYPE_CHECKING:
    from asd_edge.service.settings import GatewaySettings
    from asd_edge.service.watcher import Watcher

_log = logging.getLogger(__name__)


@click.command(context_settings={"allow_extra_args": True})
@click.argument("model", required=False)
@click.argument("source", required=False)
@click.option("--id", "id", help="The machine, unless the model has only one.")
@click.option(
    "--rate", type=click.IntRange(1, limits.MAX_SAMPLE_RATE), help="Of raw PCM or tables, in Hz."
)
@click.option(
    "--channels", type=click.IntRange(1, limits.MAX_CHANNELS), help="Of raw PCM: 1, or 2 for alsa:."
)
@click.option(
    "--sample-format",
    type=click.Choice(["S16_LE", "S24_LE", "S24_3LE", "S32_LE", "FLOAT_LE"], case_sensitive=False),
    default="S16_LE",
    help="Of raw PCM or alsa:, as arecord names it; S16_LE by default.",
)
@click.option("--speed", type=float, help="The machine's fixed speed.")
@click.option("--speed-file", metavar="PATH", help="A file that holds its current speed.")
@options.channel
@options.column
@options.engine
@options.threads
@click.option("--config", type=options.PATH, help="Many machines and outputs, from a TOML file.")
def watch(
    model: str | None, config: Path | None, engine: Any, threads: int | None, **machine: Any
) -> None:
    """Score live audio, and print a JSON line for each window and event.

    SOURCE is - for WAV or raw PCM on stdin, alsa:DEVICE, an rtsp:// address, or recordings.
    """
    _check_usage(click.get_current_context())
    if is_network_address(machine["source"] or ""):
        from setproctitle import setproctitle

        setproctitle(f"asd-edge watch {model}")  # In place of the arguments, which `ps` shows.

    from asd_edge.service.settings import GatewaySettings, read_settings

    if config:
        settings = read_settings(config)
    else:
        values = {"model": model, "engine": engine, "threads": threads, "machine": [machine]}
        settings = GatewaySettings.from_values(values)
    run_gateway(settings, sys.stdout.buffer)


def run_gateway(settings: "GatewaySettings", stdout: IO[bytes]) -> None:
    """Run a gateway with `settings` and JSON lines on `stdout`, then exit with its status."""
    from asd_edge.service.app import run_service
    from asd_edge.service.outputs.log import log_in_background
    from asd_edge.service.watcher import Watcher

    watcher = Watcher(settings)
    for model in watcher.models.values():
        log_engine_choice(model.scorer)
    package_log = logging.getLogger("asd_edge")
    with _handle_signals(watcher), log_in_background(package_log, sys.stderr.buffer):
        _log.info("watching %s", ", ".join(format_cell(m.name) for m in watcher.monitors))
        has_succeeded = run_service(watcher, settings, stdout)
    sys.exit(0 if has_succeeded else 1)


def _check_usage(context: click.Context) -> None:
    given_parameters = {
        name
        for name in context.params
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    if context.args:  # click would repeat them, and they may be part of a password.
        context.fail("there are too many arguments; put quotes around an address")
    if given_parameters != {"config"} and (
        "config" in given_parameters or "source" not in given_parameters
    ):
        context.fail("give either MODEL and SOURCE, or --config FILE and nothing else")


@contextmanager
def _handle_signals(watcher: "Watcher") -> Iterator[None]:
    previous_handlers = {
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: watcher.stop()),
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: watcher.stop()),
        signal.SIGHUP: signal.signal(signal.SIGHUP, lambda *_: watcher.request_reload()),
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
