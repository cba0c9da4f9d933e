"""URL paths of the web page's views of a machine and an alarm."""

from urllib.parse import urlencode


def get_machine_path(name: str) -> str:
    # In the query, since a browser would resolve a name such as `..` in the path.
    return f"/machine?{urlencode({'name': name})}"


def get_alarm_path(alarm_id: str) -> str:
    return f"/alarms/{alarm_id}"
