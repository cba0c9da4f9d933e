"""The main loop of the PLC process. It imports only the library of each configured protocol."""

import asyncio
import gc
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NoReturn, Protocol

from asd_edge.errors import ConfigError
from asd_edge.service.plc.messages import StateUpdate, WorkerConfig
from asd_edge.service.plc.polling import PlcClient, poll_plc
from asd_edge.service.settings.plc import PlcSettings

# Longer than the scoring thread waits for a slow disk.
_UPDATE_TIMEOUT_SECONDS = 5


class StateServer(Protocol):
    async def start(self) -> None: ...

    async def publish_state(self, update: StateUpdate) -> None: ...


async def run_worker(connection: Connection) -> None:
    """Serve and poll what the gateway configures. Its end of `connection` closing raises."""
    config: WorkerConfig = connection.recv()
    try:
        clients = {plc: create_client(plc, a) for plc, a in config.addresses_by_plc.items()}
        servers = _create_servers(config)
        for server in servers:
            await server.start()
    except ConfigError as error:
        return connection.send(str(error))
    gc.freeze()  # Each full collection would traverse OPC UA's standard address space.
    connection.send(None)
    pollers = [poll_plc(plc, client, connection.send) for plc, client in clients.items()]
    await asyncio.gather(relay_updates(connection, servers), *pollers)
    return None


async def relay_updates(connection: Connection, servers: Sequence[StateServer]) -> NoReturn:
    """Publish each update. If they stop, as when scoring hangs, withdraw every verdict."""
    update = StateUpdate(0, {})
    while True:
        if await asyncio.to_thread(connection.poll, _UPDATE_TIMEOUT_SECONDS):
            update = connection.recv()
        else:
            machines = {name: tags.discard_window() for name, tags in update.machines.items()}
            update = update._replace(machines=machines)
        for server in servers:
            await server.publish_state(update)


def create_client(plc: PlcSettings, addresses: Sequence[str]) -> PlcClient:
    if plc.is_modbus:
        from asd_edge.service.plc.modbus_client import ModbusClient

        return ModbusClient(plc, addresses)
    from asd_edge.service.plc.opcua_client import OpcUaClient

    return OpcUaClient(plc, addresses)


def _create_servers(config: WorkerConfig) -> list[StateServer]:
    servers: list[StateServer] = []
    if config.modbus:
        from asd_edge.service.plc.modbus_server import ModbusServer

        servers.append(ModbusServer(config.modbus, config.modbus_slots))
    if config.opcua:
        from asd_edge.service.plc.opcua_server import OpcUaServer

        servers.append(OpcUaServer(config.opcua, config.machine_names))
    return servers
