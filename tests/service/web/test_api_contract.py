"""The API against its OpenAPI document and its manual, and on a real gateway."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import schemathesis
import soundfile
from hypothesis import HealthCheck, Phase, given, settings
from page_rig import API_TOKEN, PageRig
from schemathesis import GenerationMode, checks

from asd_edge.service.web.api.routes import OPERATIONS
from asd_edge.service.web.conditions import LABELS
from gateway_helpers import find_free_port, synthesize_pcm, wait_until
from helpers import SAMPLE_RATE

MANUAL = (Path(__file__).parents[3] / "docs/http-api.md").read_text()
EXAMPLE_COUNT = int(os.environ.get("ASD_EDGE_API_EXAMPLES", 3))


@pytest.fixture(scope="module")
def rig(tmp_path_factory, model_path):
    rig = PageRig(tmp_path_factory.mktemp("api"), model_path)
    rig.raise_alarm("a1")
    return rig


@pytest.fixture(scope="module")
def schema(rig):
    headers = {"Authorization": f"Bearer {API_TOKEN}"}
    schema = schemathesis.openapi.from_wsgi(
        "/api/v1/openapi.json", rig.client.application, headers=headers
    )
    schema.validate()
    schema.config.generation.update(with_security_parameters=False)
    return schema


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        (operation.view.__name__, mode)
        for operation in OPERATIONS
        for mode in GenerationMode
        if mode.is_positive or operation.get_model("query") or operation.get_model("body")
    ],
)
def test_generated_requests_get_the_documented_responses(rig, schema, name, mode):
    operation = schema.find_operation_by_id(name)
    # Real names, or every request would end at 404.
    path_parameters = {
        parameter.name: {"name": "north", "alarm_id": "a1"}[parameter.name]
        for parameter in operation.path_parameters
    }

    @given(operation.as_strategy(mode, path_parameters=path_parameters))
    @settings(
        max_examples=EXAMPLE_COUNT,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    def check_case(case):
        rig.refresh_state()
        # Random bytes match the schema of an upload, and are no recording.
        excluded = [checks.positive_data_acceptance] if name == "score_clip" else []
        case.call_and_validate(
            headers={"Authorization": f"Bearer {API_TOKEN}"}, excluded_checks=excluded
        )

    check_case()


def test_the_manual_lists_every_operation_and_condition(schema):
    documented = re.findall(r"(?m)^\| ([A-Z]+) \| `(.*?)`", MANUAL)
    assert {f"{method} /api/v1{path}" for method, path in documented} == {
        result.ok().label for result in schema.get_all_operations()
    }
    assert re.findall(r"`(\w+)`", MANUAL.split("is the first:")[1].split(".")[0]) == list(LABELS)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_example_of_the_manual_controls_a_gateway(watch, config, tmp_path):
    machine = {"id": "id_00", "name": "pump", "source": "-", "rate": SAMPLE_RATE}
    page = {"port": find_free_port()}
    gateway = watch("--config", config(machine, state_dir="state", page=page))
    wait_until(lambda: "bearer token is in" in gateway.log)
    soundfile.write(tmp_path / "clip.wav", synthesize_pcm("nnnF"), SAMPLE_RATE)  # Over 200 kB.
    script = re.search(r"(?s)```sh\n(.*?)```", MANUAL)[1].replace("9651", str(page["port"]))
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    output = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=environment)
    machines, alarms, result = map(json.loads, filter(None, output.splitlines()))
    assert (machines["machines"][0]["name"], alarms["alarms"]) == ("pump", [])
    assert (result["status"], result["start"]) == ("anomalous", 6)
    gateway.wait_for_record(event="muted")  # The last command.
    gateway.send_pcm(synthesize_pcm("nn"))
    gateway.wait_for_record(status="off")
    assert (tmp_path / "state/api-token").read_text().strip() not in gateway.log
