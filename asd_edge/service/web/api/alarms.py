"""The operations on alarms."""

from asd_edge.service.history import Alarm as StoredAlarm
from asd_edge.service.web.api.operations import OperationList
from asd_edge.service.web.api.request_models import AlarmQuery, Command, NoteCommand
from asd_edge.service.web.api.response_models import Alarm, AlarmPage, Timeline
from asd_edge.service.web.context import history

operations = OperationList()


@operations.declare("GET", "/alarms")
def list_alarms(query: AlarmQuery) -> AlarmPage:
    """List alarms by the time at which they were raised, newest first."""
    page = history.read_alarm_page(
        query.to_page_request(), query.machine, query.active, query.answered
    )
    return AlarmPage(alarms=list(map(_convert_alarm, page.items)), next_cursor=page.next_cursor)


@operations.declare("GET", "/alarms/<alarm_id>")
def get_alarm(alarm_id: str) -> Alarm:
    """Get one alarm."""
    return _convert_alarm(history.alarm(alarm_id))


@operations.declare("GET", "/alarms/<alarm_id>/timeline")
def get_timeline(alarm_id: str) -> Timeline:
    """List all that has happened to an alarm, oldest first."""
    entries = [e._asdict() | {"by_hand": e.is_by_hand} for e in history.read_timeline(alarm_id)]
    return Timeline.model_validate({"entries": entries})


@operations.declare("POST", "/alarms/<alarm_id>/acknowledge")
def acknowledge_alarm(alarm_id: str, body: Command) -> Alarm:
    """Record that an operator has seen an alarm. It stays active."""
    history.acknowledge(alarm_id, body.author)
    return get_alarm(alarm_id)


@operations.declare("POST", "/alarms/<alarm_id>/note")
def add_note(alarm_id: str, body: NoteCommand) -> Alarm:
    """Append a note to an alarm's timeline."""
    history.set_note(alarm_id, body.note, body.author)
    return get_alarm(alarm_id)


@operations.declare("POST", "/alarms/<alarm_id>/clear")
def clear_alarm(alarm_id: str, body: Command) -> Alarm:
    """Clear an alarm. A fault that persists raises a new one."""
    history.clear(alarm_id, body.author)
    return get_alarm(alarm_id)


def _convert_alarm(alarm: StoredAlarm) -> Alarm:
    return Alarm(**alarm.to_record(), active=alarm.cleared_at is None, answered=alarm.is_answered)
