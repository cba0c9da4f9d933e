"""Save a matplotlib figure in the format that its file extension specifies."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from asd_edge.errors import ConfigError
from asd_edge.storage import write_atomically

_FORMATS = ("png", "svg", "pdf")


def get_plot_format(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise ConfigError(f"the plot path {path} must end in one of {', '.join(_FORMATS)}")
    return suffix


def save_figure(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=get_plot_format(path), dpi=120)
    write_atomically(path, content.getvalue())
