"""Connects a watcher to the history and the outputs that its settings configure."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from asd_edge.service.dispatcher import Dispatcher
from asd_edge.service.history.recorder import Recorder
from asd_edge.service.outputs.base import Output
from asd_edge.service.outputs.clips import ClipStore
from asd_edge.service.outputs.json_lines import JsonLinesOutput
from asd_edge.service.reports import Event
from asd_edge.service.settings import GatewaySettings
from asd_edge.service.signals.hub import SignalHub
from asd_edge.service.signals.plc_source import PlcSource
from asd_edge.service.signals.topic_source import TopicSource, subscribe_sources
from asd_edge.service.systemd import SystemdNotifier
from asd_edge.service.watcher import Watcher

_log = logging.getLogger(__name__)


def run_service(watcher: Watcher, settings: GatewaySettings, stdout: IO[bytes]) -> bool:
    """Run `watcher` until it ends, with JSON lines on `stdout`.

    Returns:
        True if it was stopped, or if it ended with no error window and no lost line.
    """
    can_sources_wait = all(monitor.source.can_wait for monitor in watcher.monitors)

    def should_block() -> bool:
        return can_sources_wait and not watcher.is_stopping

    def list_active_alarms() -> list[Event]:
        snapshots = [watcher.alarm_manager.take_snapshot(m.get_info()) for m in watcher.monitors]
        return [snapshot.active_alarm for snapshot in snapshots if snapshot.active_alarm]

    # Past recordings start from an empty state, and do not change that of a live gateway.
    live_monitors = [monitor for monitor in watcher.monitors if monitor.is_live]
    replayed_names = {monitor.name for monitor in watcher.monitors if not monitor.is_live}
    alarm_manager, recorder = watcher.alarm_manager, None
    signal_hub = SignalHub(watcher.monitors)
    if settings.state_dir and live_monitors:
        recorder = Recorder(
            Path(settings.state_dir),
            watcher.take_snapshots,
            alarm_manager.restore_state,
            alarm_manager.commands,
            replayed_names,
            signal_hub.apply_command,
        )
    outputs: dict[str, Output] = {}
    dispatcher = Dispatcher(outputs, recorder)
    state_publisher = plc_bridge = None
    with ExitStack() as stack:
        stack.callback(dispatcher.close)

        def add_output(name: str, output: Output) -> None:
            outputs[name] = stack.enter_context(closing(output))

        add_output("stdout", json_lines := JsonLinesOutput(stdout, should_block))
        if settings.clips:
            names = [monitor.name for monitor in watcher.monitors]
            clips = ClipStore(settings.clips, names, should_block, list_active_alarms)
            add_output("clips", clips)
        # The imports below need extras: `gateway` for MQTT and metrics, and `notify`.
        if mqtt := settings.mqtt:
            from asd_edge.service.broker import BrokerConnection
            from asd_edge.service.outputs.mqtt import MqttOutput

            broker = BrokerConnection(mqtt, settings.state_dir, bool(live_monitors))
            stack.callback(broker.close)
            subscribe_sources(broker, signal_hub.list_sources(TopicSource))
            add_output("mqtt", MqttOutput(broker, replayed_names))
            if mqtt.home_assistant and live_monitors:
                from asd_edge.service.outputs.home_assistant import HomeAssistantDiscovery

                names = [monitor.name for monitor in live_monitors]
                HomeAssistantDiscovery(broker, mqtt.discovery_prefix, names, settings.page)
            broker.connect()
        if settings.notify and replayed_names:
            _log.warning("past recordings send no notifications")
        if settings.notify and live_monitors:
            from asd_edge.service.outputs.notifications import create_notifiers

            for notifier in create_notifiers(settings.notify, settings.page, replayed_names):
                add_output(notifier.name, notifier)
        if settings.page and recorder:
            from asd_edge.service.web.state_publisher import StatePublisher

            state_publisher = StatePublisher(settings, live_monitors, alarm_manager)
            add_output("page", state_publisher)
        elif settings.page:
            _log.warning("past recordings keep no history, so there is no page; see `replay`")
        has_plc_server = bool(settings.modbus or settings.opcua)
        if has_plc_server and replayed_names:
            _log.warning("past recordings are not served over Modbus or OPC UA")
        has_plc_server &= bool(live_monitors)
        if (plc_sources := signal_hub.list_sources(PlcSource)) or has_plc_server:
            from asd_edge.service.plc.bridge import PlcBridge

            plc_bridge = PlcBridge(settings, live_monitors, alarm_manager, plc_sources)
            stack.callback(plc_bridge.close)
            if has_plc_server:  # Otherwise it consumes no reports.
                outputs["plc"] = plc_bridge
        if settings.metrics:
            from asd_edge.service.outputs.metrics import MetricsOutput

            metrics = MetricsOutput(settings.metrics, watcher.monitors, alarm_manager, outputs)
            add_output("metrics", metrics)

        def has_consumer() -> bool:
            return json_lines.has_reader or len(outputs) > 1

        systemd = stack.enter_context(closing(SystemdNotifier()))

        def on_tick() -> None:
            systemd.send_heartbeat()
            if state_publisher:
                state_publisher.publish_state()
            if plc_bridge:
                plc_bridge.publish_state()
            if not has_consumer():
                watcher.stop()

        dispatcher.resend_undelivered()
        watcher.run(dispatcher, on_tick)
        if settings.clips:  # Its last writes can cause events, which the other outputs must get.
            clips.close()
            dispatcher.send_reports([])
    has_failed = watcher.had_errors or json_lines.dropped_count or json_lines.pending_event_count
    return watcher.is_stopping or not has_consumer() or not has_failed
