"""Home Assistant's MQTT discovery. Its entities read the state topics of `MqttOutput`."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from asd_edge import __version__
from asd_edge.service.broker import BrokerConnection
from asd_edge.service.links import get_machine_path
from asd_edge.service.mqtt_topic import escape_topic_level
from asd_edge.service.settings import PageSettings

# A gateway whose scoring hangs keeps its connection, and so would stay available.
_EXPIRY_SECONDS = 120
_ENTITIES: dict[tuple[str, str], dict[str, Any]] = {
    ("binary_sensor", "problem"): {
        "name": "Problem",
        "device_class": "problem",
        "value_template": "{{ 'ON' if value_json.alarm else 'OFF' }}",
    },
    ("sensor", "score"): {
        "name": "Score",
        "state_class": "measurement",
        "suggested_display_precision": 1,
        "value_template": "{{ value_json.score }}",
    },
    ("sensor", "speed"): {
        "name": "Speed",
        "state_class": "measurement",
        "enabled_by_default": False,  # Most machines have no speed signal.
        "value_template": "{{ value_json.speed }}",
    },
    ("sensor", "status"): {
        "name": "Status",
        "value_template": "{{ value_json.status }}",
    },
}
# A machine that gets no verdict must not show "OK".
_AVAILABILITY_CONDITIONS = {
    "problem": "value_json.alarm or value_json.score is number or value_json.status in "
    "['off', 'starting']",
    "score": "value_json.score is number",
    "speed": "value_json.speed is number",
}


class HomeAssistantDiscovery:
    """Publishes each of `machines` as a device, and removes devices that are not among them."""

    def __init__(
        self,
        broker: BrokerConnection,
        prefix: str,
        machines: Sequence[str],
        page: PageSettings | None,
    ) -> None:
        self._client, self._topic, self._page = broker.client, broker.topic, page
        self._prefix = prefix.rstrip("/")
        self._node_id = f"asd_edge_{_derive_identifier(broker.topic)}"
        self._configs = dict(config for name in machines for config in self._build_configs(name))
        self._config_topic_filter = f"{self._prefix}/+/{self._node_id}/+/config"
        self._client.message_callback_add(self._config_topic_filter, self._remove_stale_config)
        broker.on_connect.append(self._publish_configs)

    def _publish_configs(self) -> None:
        for topic, config in self._configs.items():
            self._client.publish(topic, config, retain=True)
        self._client.subscribe(self._config_topic_filter)

    def _remove_stale_config(self, _: Any, __: Any, message: Any) -> None:
        if message.payload and message.topic not in self._configs:
            self._client.publish(message.topic, retain=True)

    def _build_configs(self, machine: str) -> Iterator[tuple[str, str]]:
        """Yield (discovery topic, JSON payload) for each entity of `machine`."""
        identifier = _derive_identifier(machine)
        state_topic = f"{self._topic}/{escape_topic_level(machine)}/state"
        device = {
            "identifiers": [f"{self._node_id}_{identifier}"],
            "name": machine,
            "manufacturer": "asd-edge",
            "sw_version": __version__,
        }
        if self._page:
            device["configuration_url"] = self._page.address + get_machine_path(machine)
        for (platform, entity), entity_config in _ENTITIES.items():
            payloads = {"payload_available": "true", "payload_not_available": "false"}
            availability = [{"topic": f"{self._topic}/online", **payloads}]
            if condition := _AVAILABILITY_CONDITIONS.get(entity):
                template = f"{{{{ 'online' if {condition} else 'offline' }}}}"
                availability.append({"topic": state_topic, "value_template": template})
            config = entity_config | {
                "unique_id": f"{self._node_id}_{identifier}_{entity}",
                "state_topic": state_topic,
                "expire_after": _EXPIRY_SECONDS,
                "availability": availability,
                "availability_mode": "all",
                "device": device,
                "origin": {"name": "asd-edge", "sw_version": __version__},
            }
            topic = f"{self._prefix}/{platform}/{self._node_id}/{identifier}_{entity}/config"
            yield topic, json.dumps(config)


def _derive_identifier(name: str) -> str:
    """Return a digest of `name`. Discovery topics allow only ASCII letters, digits, _ and -."""
    return hashlib.sha256(name.encode()).hexdigest()[:12]
