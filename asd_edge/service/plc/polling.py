"""Polls one PLC, and reconnects to it."""

import asyncio
from collections.abc import Callable
from typing import NoReturn, Protocol

from asd_edge.service.plc.messages import PollResult
from asd_edge.service.settings.plc import PlcSettings
from asd_edge.service.signals.base import SignalValue

REQUEST_TIMEOUT_SECONDS = 4


class PlcClient(Protocol):
    async def connect(self) -> None: ...

    async def read_values(self) -> dict[str, SignalValue | str]:
        """Return each address's value or error message. Raise if the PLC does not respond."""

    async def disconnect(self) -> None:
        """Release the connection, also after `connect` has failed."""


async def poll_plc(
    plc: PlcSettings, client: PlcClient, send: Callable[[PollResult], None]
) -> NoReturn:
    """Pass each poll's result to `send`, until the task is cancelled."""
    while True:
        try:
            await client.connect()
            while True:
                send(PollResult(plc.name, await client.read_values()))
                await asyncio.sleep(plc.poll_seconds)
        except Exception as error:  # Either library raises many types, and none may end polling.
            cause = str(error) or type(error).__name__
            send(PollResult(plc.name, {}, f"has no connection to the PLC ({cause})"))
        finally:
            await client.disconnect()
        await asyncio.sleep(plc.poll_seconds)
