"""The tables `[modbus]`, `[opcua]` and `[[plc]]`, and the addresses of a PLC's values."""

import re
import struct
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import Field

from asd_edge.errors import ConfigError
from asd_edge.names import check_name
from asd_edge.service.settings.table import ConfigPath, SettingsTable, match_choice
from asd_edge.service.settings.values import MAX_PORT, check_password_source, is_loopback

MAX_MODBUS_SLOT = 1000
WordOrder = Literal["high_first", "low_first"]
_STRUCT_CODES = {"uint16": "H", "int16": "h", "uint32": "I", "int32": "i", "float32": "f"}
_REGISTER_ADDRESS = re.compile(
    r"(?P<area>coil|discrete)/(?P<index>\d{1,5})|(?P<word_area>holding|input)/(?P<word>\d{1,5})"
    rf"(\.(?P<bit>1[0-5]|\d)|/(?P<type>{'|'.join(_STRUCT_CODES)}))?",
    re.ASCII,
)
_MAX_REGISTER_COUNT = 65_536
_NODE_ID = re.compile(r"(ns=\d{1,4};|nsu=[^;]+;)?(i=\d{1,10}|s=.+|g=[\da-fA-F-]{36})", re.ASCII)
_COMMON_KEYS = {"name", "url", "poll_seconds"}
_KEYS_BY_SCHEME = {
    "modbus": {"unit", "word_order"},
    "opc.tcp": set("cert_file key_file server_cert_file username password password_file".split()),
}


class RegisterAddress(NamedTuple):
    """The location and the type of a value on a Modbus device."""

    area: str
    """`coil`, `discrete`, `holding` or `input`."""
    start: int
    struct_code: str
    bit: int | None

    @property
    def stop(self) -> int:
        return self.start + struct.calcsize(f">{self.struct_code}") // 2


def parse_register_address(text: str) -> RegisterAddress:
    if match := _REGISTER_ADDRESS.fullmatch(text):
        address = RegisterAddress(
            match["area"] or match["word_area"],
            int(match["index"] or match["word"]),
            _STRUCT_CODES[match["type"] or "uint16"],
            int(match["bit"]) if match["bit"] else None,
        )
        if address.stop <= _MAX_REGISTER_COUNT:
            return address
    raise ConfigError(
        f"{text!r} is no Modbus address. Expected coil/N, discrete/N, holding/N or input/N, with "
        "N from 0 to 65535. A register may add a bit, as in holding/7.2, or a type, as in "
        f"holding/7/int16, out of {', '.join(_STRUCT_CODES)}"
    )


class PlcAddress(NamedTuple):
    """A value of `running_plc` or `speed_plc`."""

    plc_name: str
    address: str
    """A `RegisterAddress` as text, or an OPC UA node ID."""

    @classmethod
    def from_text(cls, text: str) -> "PlcAddress":
        plc_name, _, address = text.partition("/")
        return cls(plc_name, address)


class ModbusSettings(SettingsTable):
    """`[modbus]`."""

    port: int = Field(default=5020, ge=1, le=MAX_PORT, description="The Modbus TCP server's port.")
    host: str = Field(
        default="127.0.0.1", description="The address to listen on. There is no authentication."
    )
    word_order: Annotated[WordOrder, match_choice(WordOrder)] = Field(
        default="high_first", description="The order of the two registers of a float."
    )


class OpcUaSettings(SettingsTable):
    """`[opcua]`."""

    port: int = Field(default=4840, ge=1, le=MAX_PORT, description="The OPC UA server's port.")
    host: str = Field(
        default="127.0.0.1",
        description="The address to listen on. Any but loopback needs certificates.",
    )
    cert_file: ConfigPath | None = Field(default=None, description="The server's certificate.")
    key_file: ConfigPath | None = Field(
        default=None, description="The unencrypted private key of `cert_file`."
    )
    trusted_dir: ConfigPath | None = Field(
        default=None, description="A directory with the certificate of each client to accept."
    )

    def check_consistency(self) -> None:
        _check_certificate_keys(self, self.host, "trusted_dir")


class PlcSettings(SettingsTable):
    """`[[plc]]`."""

    name: str = Field(description="Its name in `running_plc` and `speed_plc`.")
    url: str = Field(repr=False, description="`modbus://HOST:PORT` or `opc.tcp://HOST:PORT`.")
    poll_seconds: float = Field(
        default=1, ge=0.1, le=2, description="The pause between two reads of its signals."
    )
    unit: int = Field(default=1, ge=0, le=255, description="The Modbus unit ID.")
    word_order: Annotated[WordOrder, match_choice(WordOrder)] = Field(
        default="high_first", description="The order of the two registers of a 32-bit value."
    )
    cert_file: ConfigPath | None = Field(
        default=None, description="The gateway's OPC UA client certificate."
    )
    key_file: ConfigPath | None = Field(
        default=None, description="The unencrypted private key of `cert_file`."
    )
    server_cert_file: ConfigPath | None = Field(
        default=None, description="The certificate that the PLC must have."
    )
    username: str | None = Field(default=None, description="The OPC UA user name.")
    password: str | None = Field(default=None, repr=False, description="That user's password.")
    password_file: ConfigPath | None = Field(
        default=None, description="A file that holds the password, in place of `password`."
    )

    def check_consistency(self) -> None:
        if "/" in check_name(self.name, "PLC's name"):
            raise ConfigError(f"name must not contain /, as {self.name!r} does")
        if not _is_valid_url(self.url):  # The message omits it, since it may hold a password.
            raise ConfigError("url must be modbus://HOST:PORT or opc.tcp://HOST:PORT, with no user")
        url = urlsplit(self.url)
        if keys := self.model_fields_set - _KEYS_BY_SCHEME[url.scheme] - _COMMON_KEYS:
            raise ConfigError(f"{min(keys)} does not apply to a {url.scheme}:// url")
        check_password_source(self.password, self.password_file)
        if bool(self.password or self.password_file) != bool(self.username):
            raise ConfigError("give both a username and a password, or neither")
        if not self.is_modbus:
            _check_certificate_keys(self, url.hostname or "", "server_cert_file")

    @property
    def is_modbus(self) -> bool:
        return urlsplit(self.url).scheme == "modbus"

    def check_address(self, address: str) -> None:
        """Raise a `ConfigError` unless `address` is valid in this PLC's protocol."""
        if self.is_modbus:
            parse_register_address(address)
        elif not _NODE_ID.fullmatch(address):
            raise ConfigError(
                f"{address!r} is no OPC UA node ID. Expected one such as ns=3;s=Pump.Speed, "
                "ns=3;i=1001 or nsu=urn:plant;s=Pump.Speed"
            )


def _is_valid_url(text: str) -> bool:
    with suppress(ValueError):
        url = urlsplit(text)
        has_valid_path = url.scheme == "opc.tcp" or (url.scheme == "modbus" and len(url.path) < 2)
        return bool(has_valid_path and url.hostname and url.port != 0 and "@" not in text)
    return False


def _check_certificate_keys(table: SettingsTable, host: str, trust_key: str) -> None:
    keys = "cert_file", "key_file", trust_key
    missing_keys = [key for key in keys if not getattr(table, key)]
    if missing_keys and not is_loopback(host):
        raise ConfigError(f"{host!r} is not loopback, so OPC UA needs {', '.join(missing_keys)}")
    if 0 < len(missing_keys) < len(keys):
        raise ConfigError(f"give all of {', '.join(keys)}, or none; {missing_keys[0]} is missing")
