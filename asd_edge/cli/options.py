"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from asd_edge import limits
from asd_edge.audio.tables.options import TableOptions
from asd_edge.shared_constants import MAX_SPEED

PATH = click.Path(path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)

engine = click.option(
    "--engine",
    type=click.Choice(["auto", "trt", "cuda", "cpu"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="auto selects the first available engine. A named engine has no fallback.",
)
threads = click.option(
    "--threads", type=click.IntRange(1, limits.MAX_THREADS), help="The number of CPU threads."
)
channel = click.option(
    "--channel",
    type=click.IntRange(0, limits.MAX_CHANNELS - 1),
    help="The zero-based channel index, for multichannel recordings.",
)
speed = click.option(
    "--speed",
    type=click.FloatRange(0, MAX_SPEED),
    help="The machine's speed, in the unit that it was learnt with. Default: from speeds.csv.",
)
column = click.option(
    "--column",
    help="The column or variable to read in CSV, MAT, NPY or TDMS files. * is a wildcard.",
)
_table_rate = click.option(
    "--rate",
    type=click.IntRange(1, limits.MAX_SAMPLE_RATE),
    help="The sample rate in Hz of CSV, MAT, NPY or TDMS files that state none.",
)


def table(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--rate` and `--column`, which `command` receives as the `TableOptions` `table`."""

    @functools.wraps(command)
    def call_with_table(rate: int | None, column: str | None, **arguments: Any) -> None:
        command(table=TableOptions(rate, column), **arguments)

    return _table_rate(column(call_with_table))


full_scale = click.option(
    "--full-scale",
    type=click.FloatRange(limits.MIN_FULL_SCALE, limits.MAX_FULL_SCALE),
    help="The sample value that counts as clipped. Default: 1 for PCM, else from the recordings.",
)
work_dir = click.option(
    "--work-dir",
    type=PATH,
    default="asd-edge-work",
    show_default=True,
    help="The working directory shared by train, export and bench.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
recipe = click.option("--recipe", help="compact, xvector, residual-ae, autoencoder or a plug-in.")
preset = click.option(
    "--preset", help="A preset of the recipe, instead of the machine type's default."
)
config = click.option("--config", type=PATH, help="A TOML file that overrides any setting.")
epochs = click.option(
    "--epochs",
    type=click.IntRange(1),
    help="The number of epochs, except for compact. Default: 100.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0),
    help="The random seed for training, except for compact. Default: 0.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    default="fp32",
    show_default=True,
    help="The numeric precision of the exported network. compact is always fp32.",
)


class RateParamType(click.ParamType):  # type: ignore[type-arg]
    """A rate in (0, 0.5], written as a fraction or a percentage."""

    name = "rate"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip()
        try:
            rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            rate = 0
        if not 0 < rate <= 0.5:
            self.fail(f"{value} is not a rate in (0, 0.5], such as 0.02 or 2%", param, ctx)
        return rate


false_flag_rate = click.option(
    "--false-flag-rate",
    type=RateParamType(),
    help="The target false positive rate per window. Default: 2%, or the overwritten model's.",
)


def merge_settings(config_file: Path | None, **flags: object) -> dict[str, Any]:
    """Return the settings in `config_file`, overridden by the `flags` that are not None."""
    from asd_edge.config import read_toml

    file_settings = read_toml(config_file) if config_file else {}
    return file_settings | {name: value for name, value in flags.items() if value is not None}


data_directory = click.option(
    "--data", required=True, type=DIRECTORY, help="The directory of recordings."
)
machine_type = click.option("--machine", help="The machine type. Default: every type found.")


model_argument = click.argument("model", type=PATH)
required_machine_id = click.option("--id", "machine_id", required=True, help="The machine ID.")
dry_run = click.option("--dry-run", is_flag=True, help="Print the changes without writing them.")
