"""What a gateway costs with every output on, a PLC of each protocol, and clients of its servers.

    python benchmarks/plc.py MODEL DIRECTORY

DIRECTORY is <id>, whose first clips in normal/ are looped. Half the machines read both signals
from a Modbus device, with gaps between their registers, and half from an OPC UA server. One client
reads every Modbus slot each second, one subscribes to every OPC UA variable, and the metrics are
scraped every 15 s. All peers run in this process, on loopback. It needs Linux and mosquitto.
"""

import argparse
import asyncio
import logging
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from asyncua import Client, Server, ua
from pymodbus.client import AsyncModbusTcpClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

import gateway
from asd_edge.config import read_toml
from asd_edge.model_file.encoding import read_model

SPEED = 1450
SCRAPE_INTERVAL_SECONDS = 15


async def start_plcs(machines):
    """Serve each machine's signals, add them to its table, and return the `[[plc]]` tables."""
    modbus_port, opcua_url = (
        gateway.find_free_port(),
        f"opc.tcp://127.0.0.1:{gateway.find_free_port()}",
    )
    device = SimDevice(1, [SimData(0, 10 * len(machines), SPEED, DataType.REGISTERS)])
    await ModbusTcpServer(device, address=("127.0.0.1", modbus_port)).serve_forever(background=True)
    await (server := Server()).init()
    server.set_endpoint(opcua_url)
    for index, machine in enumerate(machines):
        for offset, key in enumerate(("running_plc", "speed_plc")):
            if index % 2:
                machine[key] = f"modbus/holding/{10 * index + 5 * offset}"
            else:
                node = await server.nodes.objects.add_variable(2, f"{key}{index}", SPEED)
                machine[key] = f"opcua/{node.nodeid.to_string()}"
    await server.start()
    urls = {"modbus": f"modbus://127.0.0.1:{modbus_port}", "opcua": opcua_url}
    return "".join(f'[[plc]]\nname = "{name}"\nurl = "{url}"\n' for name, url in urls.items())


async def run_clients(config, counts):
    """Read all that the gateway serves, and count the responses in `counts`."""
    handler = SimpleNamespace(datachange_notification=lambda *_: counts.update(["OPC UA changes"]))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    async with (
        Client(f"opc.tcp://127.0.0.1:{config['opcua']['port']}") as opcua,
        AsyncModbusTcpClient("127.0.0.1", port=config["modbus"]["port"]) as modbus,
    ):
        objects = [n for n in await opcua.nodes.objects.get_children() if n.nodeid.NamespaceIndex]
        variables = [node for machine in objects for node in await machine.get_variables()]
        subscription = await opcua.create_subscription(500, handler)
        for node in (*variables, opcua.get_node(ua.NodeId(1, 2))):
            await subscription.subscribe_data_change(node)
        while True:
            for _ in range(SCRAPE_INTERVAL_SECONDS):
                for address in range(0, 20 * (len(config["machine"]) + 1), 120):
                    response = await modbus.read_input_registers(address, count=120)
                    counts["Modbus reads"] += not response.isError()
                await asyncio.sleep(1)
            opener.open(f"http://127.0.0.1:{config['metrics']['port']}/metrics").read()


def find_processes(parent):
    """Return the gateway's own processes by name, without those that write its audio."""
    processes = {"watch": parent}
    for path in Path(f"/proc/{parent.pid}/task").glob("*/children"):
        for process_id in path.read_text().split():
            if (argv := Path(f"/proc/{process_id}/cmdline").read_text().split("\0"))[1] == "-m":
                processes[argv[2].rpartition(".")[2]] = SimpleNamespace(pid=process_id)
    return processes


async def measure_gateway(arguments, directory):
    window_seconds = read_model(arguments.model).spec.window_seconds
    machines, write_packets = gateway.create_streams(arguments, window_seconds, directory)
    tables = await start_plcs(machines)
    tables += "".join(
        f"[{n}]\nport = {gateway.find_free_port()}\n" for n in ("page", "modbus", "opcua")
    )
    tables += f'[[notify]]\nurl = "json://127.0.0.1:{gateway.find_free_port()}"\n'
    with gateway.run_gateway(arguments.model, machines, directory, tables) as (parent, counts):
        threading.Thread(target=write_packets, daemon=True).start()
        while not counts:
            await asyncio.sleep(1)
        responses = Counter()
        clients = asyncio.create_task(run_clients(read_toml(directory / "gateway.toml"), responses))
        await asyncio.sleep(gateway.WARM_UP_SECONDS)
        processes, counts_before = find_processes(parent), counts + responses
        cpu_before = {name: gateway.read_cpu_seconds(p) for name, p in processes.items()}
        started_at = time.monotonic()
        await asyncio.wait([clients], timeout=arguments.seconds)
        seconds, total = time.monotonic() - started_at, 0
        assert not clients.done(), clients.exception()
        for name, process in processes.items():
            total += (fraction := (gateway.read_cpu_seconds(process) - cpu_before[name]) / seconds)
            print(f"{name}: {fraction:.1%}, {gateway.read_resident_megabytes(process):.0f} MB")
        print(f"{len(machines)} machines for {seconds:.0f} s: {total:.1%} of one core")
        print(dict(counts + responses - counts_before))
        clients.cancel()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rate", type=int, default=16_000)
    parser.add_argument("--streams", type=int, default=40)
    parser.add_argument("--seconds", type=int, default=120)
    logging.disable(logging.ERROR)  # The peers log their disconnection at the end.
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure_gateway(parser.parse_args(), Path(directory)))


if __name__ == "__main__":
    main()
