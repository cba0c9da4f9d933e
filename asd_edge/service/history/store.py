"""`History`, the interface of the CLI, the page and users' programs."""

from asd_edge.service.history.operator_commands import OperatorCommands
from asd_edge.service.history.queries import HistoryQueries


class History(HistoryQueries, OperatorCommands):
    """A gateway's history. It keeps no file open, and works whether or not the gateway runs.

    Times are Unix times. A running gateway applies a command within a second. A command's
    `author` is the operator's name, for the alarm's timeline.

    Args:
        state_dir: The gateway's state directory.
    """
