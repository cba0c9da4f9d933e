"""The tables of the gateway's outputs."""

import re
import socket
from urllib.parse import urlsplit

from pydantic import Field

from asd_edge.errors import ConfigError
from asd_edge.gateway.events import EventKind
from asd_edge.names import check_name
from asd_edge.service.settings.table import (
    ConfigPath,
    SettingsTable,
    suggest_name,
)
from asd_edge.service.settings.values import (
    MAX_PORT,
    check_password_source,
    check_topic,
    is_loopback,
    read_secret,
)

_MIN_PASSWORD_LENGTH = 8
_DEFAULT_NOTIFIED_EVENTS = (
    "alarm_raised alarm_cleared trend_raised sensor_trouble_raised unheard_raised "
    "unjudged_raised model_rejected history_failed clip_lost learning_finished learning_delayed"
).split()


class MqttSettings(SettingsTable):
    """`[mqtt]`."""

    host: str = Field(description="The broker's name or address.")
    port: int | None = Field(
        default=None,
        ge=1,
        le=MAX_PORT,
        description="The broker's port. By default 8883, or 1883 with `tls = false`.",
    )
    topic: str | None = Field(
        default=None,
        description="The prefix of every topic, unique to this gateway. By default "
        "`asd-edge/<host name>`, with a suffix for each further gateway on the host.",
    )
    username: str | None = Field(default=None, description="The user name for the broker.")
    password: str | None = Field(default=None, repr=False, description="That user's password.")
    password_file: ConfigPath | None = Field(
        default=None, description="A file that holds the password, in place of `password`."
    )
    tls: bool = Field(
        default=True, description="Whether to use TLS, and verify the broker's certificate."
    )
    ca_file: ConfigPath | None = Field(
        default=None, description="The certificate authority to trust, in place of the system's."
    )
    cert_file: ConfigPath | None = Field(default=None, description="A client certificate.")
    key_file: ConfigPath | None = Field(
        default=None, description="The unencrypted private key of `cert_file`."
    )
    home_assistant: bool = Field(
        default=False, description="Whether to publish Home Assistant's discovery messages."
    )
    discovery_prefix: str = Field(
        default="homeassistant", description="Home Assistant's discovery prefix."
    )

    def check_consistency(self) -> None:
        check_topic(self.topic, "topic")
        check_topic(self.discovery_prefix, "discovery_prefix")
        if not self.host or "/" in self.host or "@" in self.host:  # It may hold a password.
            raise ConfigError("host must be a bare name or address, with no scheme or user")
        check_password_source(self.password, self.password_file)
        if (self.password or self.password_file) and not self.username:
            raise ConfigError("a password needs a username")
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ConfigError("ca_file and cert_file need tls = true")
        if self.key_file and not self.cert_file:
            raise ConfigError("key_file needs a cert_file")

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.tls else 1883)


class MetricsSettings(SettingsTable):
    """`[metrics]`."""

    port: int = Field(ge=1, le=MAX_PORT, description="The port of the Prometheus endpoint.")
    host: str = Field(
        default="127.0.0.1", description="The address to listen on. There is no authentication."
    )


class ClipSettings(SettingsTable):
    """`[clips]`."""

    folder: ConfigPath = Field(description="The directory for the audio clips of alarms.")
    max_megabytes: float = Field(
        default=500,
        ge=0.1,
        le=10**7,
        description="The total size beyond which the oldest clips of cleared alarms are deleted.",
    )


class PageSettings(SettingsTable):
    """`[page]`."""

    port: int = Field(default=9651, ge=1, le=MAX_PORT, description="The web page's port.")
    host: str = Field(
        default="127.0.0.1",
        description="The address to listen on. Any but loopback needs a password.",
    )
    password: str | None = Field(
        default=None,
        repr=False,
        description=f"The page's password, of at least {_MIN_PASSWORD_LENGTH} characters.",
    )
    password_file: ConfigPath | None = Field(
        default=None, description="A file that holds the password, in place of `password`."
    )
    url: str | None = Field(
        default=None,
        description="The page's public scheme and host, if it is behind a proxy or has another "
        "name.",
    )
    title: str | None = Field(
        default=None, description="The page's title. By default the host name."
    )

    def check_consistency(self) -> None:
        check_password_source(self.password, self.password_file)
        if self.url and not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?/?", self.url):
            raise ConfigError("url is a scheme and a host with no path, such as https://gateway-1")
        for host in (self.host, urlsplit(self.address).hostname or ""):
            if not is_loopback(host) and not (self.password or self.password_file):
                raise ConfigError(f"{host!r} is not loopback, so the page needs a password")

    @property
    def address(self) -> str:
        """The base URL of the page, normalised as a browser sends it in `Origin`."""
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        host = f"[{host}]" if ":" in host else host
        address = (self.url or f"http://{host}:{self.port}").rstrip("/").lower()
        return address.removesuffix(":443" if address.startswith("https:") else ":80")

    def read_password(self) -> str | None:
        """Return the password from `password` or `password_file`, or None if there is none."""
        password = read_secret(self.password, self.password_file)
        if password is not None and len(password) < _MIN_PASSWORD_LENGTH:
            raise ConfigError(f"the page's password needs {_MIN_PASSWORD_LENGTH} characters")
        return password


class NotifySettings(SettingsTable):
    """`[[notify]]`."""

    url: str | None = Field(default=None, repr=False, description="An Apprise address.")
    url_file: ConfigPath | None = Field(
        default=None, description="A file that holds the address, in place of `url`."
    )
    name: str | None = Field(
        default=None,
        description="The name under which undelivered events are stored. By default the scheme of "
        "the address.",
    )
    events: tuple[str, ...] = Field(
        default=tuple(_DEFAULT_NOTIFIED_EVENTS),
        strict=False,
        description="The kinds of event to send.",
    )

    def check_consistency(self) -> None:
        if bool(self.url) == bool(self.url_file):
            raise ConfigError("give either url or url_file")
        if self.name is not None:
            check_name(self.name, "notification's name")
        known_events = [kind.value for kind in EventKind]
        for event in self.events:
            if event not in known_events:
                hints = [suggest_name(event, known_events), f"known: {', '.join(known_events)}"]
                raise ConfigError(f"unknown event {event!r}; {' '.join(filter(None, hints))}")
