"""The OPC UA server and client, with certificates, against asyncua on loopback."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from asyncua import Client, ua
from plc_rig import extract_texts, poll_in_background, run_async

from asd_edge.errors import ConfigError
from asd_edge.gateway.stream import PauseStatus
from asd_edge.service.plc.certificates import read_identity
from asd_edge.service.plc.messages import MachineTags, StateUpdate
from asd_edge.service.plc.opcua_server import OpcUaServer
from asd_edge.service.settings.plc import OpcUaSettings
from asd_edge.status import Status
from gateway_helpers import find_free_port, make_certificate, wait_until

NAME = "Pumpe Süd:1;2"
NORMAL_TAGS = MachineTags("normal", 0.5, 3, 1450.5, 1e9)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Certificates from the manual's command, in server/, client/ and other/."""
    page = (Path(__file__).parents[3] / "docs/plc.md").read_text()
    command = re.search(r"(?s)```sh\n(openssl .*?)```", page)[1]
    path = tmp_path_factory.mktemp("certificates")
    for name in ("server", "client", "other", "trusted"):
        (path / name).mkdir()
    for name in ("server", "client", "other"):
        subprocess.run(["sh", "-ec", command], cwd=path / name, check=True, capture_output=True)
    shutil.copy(path / "client/gateway.der", path / "trusted/client.crt")
    (path / "trusted/README").write_text("Not a certificate.")
    return path


def get_identity_keys(directory):
    return {"cert_file": f"{directory}/gateway.der", "key_file": f"{directory}/gateway-key.pem"}


@pytest.fixture(scope="module")
def settings(directory):
    keys = get_identity_keys(directory / "server")
    return OpcUaSettings(port=find_free_port(), trusted_dir=f"{directory}/trusted", **keys)


@pytest.fixture(scope="module")
def server(settings):
    run_async((opcua_server := OpcUaServer(settings, [NAME])).start())
    yield opcua_server
    run_async(opcua_server._server.bserver.stop())


@pytest.fixture(scope="module")
def plc_keys(server, settings, directory):
    """The `[[plc]]` table of a trusted client of `server`."""
    keys = {"url": f"opc.tcp://127.0.0.1:{settings.port}", "server_cert_file": settings.cert_file}
    return keys | get_identity_keys(directory / "client")


@pytest.fixture(scope="module")
def client(plc_keys):
    async def connect():
        scada = Client(plc_keys["url"])
        files = plc_keys["cert_file"], plc_keys["key_file"]
        scada.application_uri = read_identity(*files).application_uri
        await scada.set_security_string(f"Basic256Sha256,SignAndEncrypt,{','.join(files)}")
        await scada.connect()
        return scada

    yield (connected_client := run_async(connect()))
    run_async(connected_client.disconnect())


def publish_and_read(server, client, tags):
    """Return the value of each variable of the machine, or None where its quality is bad."""

    async def read_variables():
        await server.publish_state(StateUpdate(7, {NAME: tags}))
        machine = (await client.nodes.objects.get_children())[-1]
        assert (await machine.read_browse_name()).Name == NAME
        nodes = await machine.get_variables()
        names = await client.read_attributes(nodes, ua.AttributeIds.BrowseName)
        values = await client.read_attributes(nodes)
        assert all(value.StatusCode.is_bad() == (value.Value.Value is None) for value in values)
        return {n.Value.Value.Name: v.Value.Value for n, v in zip(names, values, strict=True)}

    return run_async(read_variables())


def test_only_a_verdict_gives_good_quality_to_the_score_and_to_no_alarm(server, client):
    values = publish_and_read(server, client, NORMAL_TAGS)
    assert values.pop("Time").timestamp() == 1e9
    expected = {"Status": "normal", "Healthy": True, "Score": 0.5, "Threshold": 3, "Speed": 1450.5}
    conditions = "Alarm Warning SensorTrouble Unheard Unjudged Trend Muted".split()
    assert values == expected | dict.fromkeys(conditions, False)
    for status in {*Status, *PauseStatus} - {Status.NORMAL, Status.ANOMALOUS}:
        values = publish_and_read(server, client, MachineTags(status.value, threshold=3))
        assert (values["Status"], values["Healthy"]) == (status, False)
        assert values["Score"] is values["Alarm"] is values["Warning"] is None
    alarmed_tags = NORMAL_TAGS._replace(conditions=frozenset({"alarm"}))
    for tags in alarmed_tags, alarmed_tags.discard_window():
        values = publish_and_read(server, client, tags)
        assert (values["Alarm"], values["Healthy"]) == (True, False)


def test_a_trusted_client_changes_nothing(client):
    alarm = client.get_node(ua.NodeId(f"{NAME}.Alarm", 2))
    assert run_async(alarm.read_data_type_as_variant_type()) == ua.VariantType.Boolean
    with pytest.raises(ua.uaerrors.BadUserAccessDenied):
        run_async(alarm.write_value(False))
    with pytest.raises(ua.uaerrors.BadUserAccessDenied):
        run_async(client.nodes.objects.add_object(2, "new"))


def test_an_unknown_or_missing_certificate_is_rejected_by_either_side(plc_keys, directory, caplog):
    for keys in (
        {"url": plc_keys["url"]},
        plc_keys | get_identity_keys(directory / "other"),
        plc_keys | {"server_cert_file": f"{directory}/other/gateway.der"},
    ):
        with poll_in_background(keys, ["ns=2;i=1"]) as results:
            assert wait_until(results.copy)[0].connection_error
    assert f"its certificate is not in {directory}/trusted" in caplog.text


def test_the_client_reads_only_good_values_and_survives_a_restart_of_the_plc(server, plc_keys):
    run_async(server.publish_state(StateUpdate(7, {NAME: MachineTags("off", speed=1450.5)})))
    expected = {
        "ns=2;i=1": "7",
        f"nsu=urn:asd-edge;s={NAME}.Speed": "1450.5",
        f"ns=2;s={NAME}.Healthy": "0",
        f"ns=2;s={NAME}.Status": "off",
        f"ns=2;s={NAME}.Alarm": "has the quality BadOutOfService",
        "nsu=urn:missing;i=1": "has the quality BadNodeIdUnknown",
        "i=2255": "holds a list; expected a number, a boolean or a string",
    }
    with poll_in_background(plc_keys, list(expected)) as results:
        assert extract_texts(wait_until(results.copy)[0]) == expected
        run_async(server._server.bserver.stop())
        wait_until(lambda: results[-1].connection_error)
        run_async(server._server.bserver.start())
        assert extract_texts(wait_until(lambda: results[-1].values and results[-1])) == expected


@pytest.mark.parametrize(
    ("cert_file", "key_file", "expected_message"),
    [
        ("server/gateway.der", "client/gateway-key.pem", "is not the key of"),
        ("server/gateway-key.pem", "server/gateway-key.pem", "not an X.509 certificate"),
        ("server/gateway.der", "server/gateway.der", "not an unencrypted private key"),
        ("missing.der", "server/gateway-key.pem", "No such file"),
        ("ca.pem", "key.pem", "must be an RSA key"),
    ],
)
def test_an_unusable_certificate_is_named(cert_file, key_file, expected_message, directory):
    make_certificate(directory)
    with pytest.raises(ConfigError, match=expected_message):
        read_identity(f"{directory}/{cert_file}", f"{directory}/{key_file}")
