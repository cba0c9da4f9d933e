"""A signal in a PLC's register or node."""

import time

from asd_edge.service.settings.plc import PlcAddress
from asd_edge.service.signals.base import SignalError, SignalSource, SignalValue

# It bridges a lost request. After it, the last value of a lost PLC no longer counts.
_OUTAGE_TIMEOUT_SECONDS = 5


class PlcSource(SignalSource):
    """The value at `address`, which `PlcBridge` sets after each poll."""

    def __init__(self, description: str, address: PlcAddress) -> None:
        super().__init__(description)
        self.address = address
        self.connection_error: str | None = None
        """Why the last poll got no response."""

    def read_value(self) -> SignalValue:
        try:
            value = super().read_value()
        except SignalError as error:
            raise SignalError(self.connection_error or error) from None
        if time.monotonic() - value.updated_at > _OUTAGE_TIMEOUT_SECONDS:
            raise SignalError(
                self.connection_error or f"has not been read for {_OUTAGE_TIMEOUT_SECONDS} s"
            )
        return value
