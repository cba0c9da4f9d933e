import itertools

import pytest
from mosquitto import Mosquitto

from gateway_helpers import SHORT_RULE, GatewayProcess, write_config


@pytest.fixture
def watch(tmp_path):
    """A function that starts `asd-edge watch` with its arguments."""
    gateways = []

    def start_gateway(*argv, **options):
        gateways.append(GatewayProcess(tmp_path / f"{len(gateways)}.log", *argv, **options))
        return gateways[-1]

    yield start_gateway
    for gateway in gateways:
        print(gateway.log, *gateway.records[-20:], sep="\n")
        gateway.terminate()


@pytest.fixture
def config(tmp_path, model_copy):
    """A function that writes a config file. The defaults are id_00 on stdin, and `SHORT_RULE`."""
    paths = (tmp_path / f"gateway{index}.toml" for index in itertools.count())

    def write_next_config(*machines, **tables):
        machines = machines or [{"id": "id_00", "source": "-", "rate": 16_000}]
        return write_config(next(paths), model_copy, machines, **({"alarm": SHORT_RULE} | tables))

    return write_next_config


@pytest.fixture
def broker(tmp_path):
    broker = Mosquitto(tmp_path)
    broker.start()
    yield broker
    broker.stop()
