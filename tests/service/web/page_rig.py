"""The web app with a real history and model, and without a gateway."""

import html
import json
import os
import re
import time
from contextlib import closing

import numpy as np
import soundfile

from asd_edge.gateway.events import EventKind
from asd_edge.service.demo.synthetic_history import insert_machine
from asd_edge.service.history import History, retention
from asd_edge.service.history.database import begin_transaction, insert_event, open_database
from asd_edge.service.reports import Event, format_iso_time
from asd_edge.service.web.app import create_app
from asd_edge.service.web.live import LiveMachine, LiveState, SiteConfig
from helpers import SAMPLE_RATE, synthesize_clips
from rollout_helpers import read_version

API_TOKEN = "api-token"
NOON = 1_700_046_000  # Wednesday, 15 November 2023, 12:00 at UTC+1.
MACHINE_IDS = {"north": "id_00", "south": "id_01"}


def make_machine(name, status="normal", active_conditions=(), score=None, **changes):
    latest = {
        "time": format_iso_time(time.time()),
        "status": status,
        "score": 0.0 if status == "normal" else score,
        "threshold": 3.0,
    }
    latest |= {"level_db": -30.0, "speed": None, "message": None} | (
        {"progress": 0.25} if status == "learning" else {}
    )
    values = dict.fromkeys(LiveMachine.__annotations__) | {
        "engine": "cpu",
        "rpm_scale": 1,
        "is_running": True,
        "orders": {},
        "signal_keys": {"running": None, "speed": None},
    }
    return (
        values | {"name": name, "active_conditions": active_conditions, "latest": latest} | changes
    )


def synthesize_faster(first_take, count=16):
    return synthesize_clips("pump/id_00", range(first_take, first_take + count), speed=1.3)


def extract_text(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


class PageRig:
    def __init__(self, directory, model_path):
        self.directory, self.model_path = directory, model_path
        self.model_version = read_version(model_path) if os.path.exists(model_path) else "0" * 12
        self.history, self.live = History(directory), LiveState()
        with closing(open_database(directory, 0)) as database:
            for name in MACHINE_IDS:
                insert_machine(database, name)
        self.publish_state(*map(make_machine, MACHINE_IDS))
        site = SiteConfig(str(directory), "test", "http://localhost", None, "token", API_TOKEN)
        self.client = create_app(site, self.live).test_client()
        self.client.get("/static/logo.svg?token=token").close()

    def publish_state(self, *machines):
        model = {"model": str(self.model_path), "model_version": self.model_version}
        machines = [
            m | {"machine_id": m["machine_id"] or MACHINE_IDS.get(m["name"], "id_00")} | model
            for m in machines
        ]
        self.live.apply_update(json.dumps({"machines": machines, "history_error": None}))

    def refresh_state(self):
        self.publish_state(*map(vars, self.live.machines.values()))

    def add_machine(self, name):
        with closing(open_database(self.directory, 0)) as database:
            insert_machine(database, name)
        self.publish_state(make_machine(name))

    def call_api(self, method, path, **options):
        """Send a request as a script does: with the bearer token, and no cookie or origin."""
        return self.client.application.test_client().open(
            f"/api/v1{path}",
            method=method,
            headers={"Authorization": f"Bearer {API_TOKEN}"},
            **options,
        )

    def store_event(self, kind, machine="north", **fields):
        fields.setdefault("machine_id", MACHINE_IDS[machine])
        event = Event(kind, time.time(), machine=machine, **fields)
        with closing(open_database(self.directory, 0)) as database:
            insert_event(database, event)

    def store_four_hours(self, until):
        """Store windows of `north` before the hour `until`: normal, off, silent and normal."""
        hours = range(until - 4 * 3600, until, 3600)
        normal = ("normal", 0.5, -30)
        values = [normal, ("off", None, -60), ("silent", None, -200), normal]
        rows = [
            (hour + second, *row)
            for hour, row in zip(hours, values, strict=True)
            for second in range(1, 3600, 60)
        ]
        with closing(open_database(self.directory, 0)) as database, begin_transaction(database):
            database.executemany("INSERT INTO windows VALUES (1, ?, ?, ?, 3, ?, NULL)", rows)
            retention.aggregate_hours(database, hours[:-1])

    def write_clip(self, name, windows):
        soundfile.write(self.directory / name, np.concatenate(windows), SAMPLE_RATE, "FLOAT")
        return str(self.directory / name)

    def raise_alarm(self, alarm_id, machine="north", windows=None, **fields):
        clip = windows and self.write_clip(f"{alarm_id}.wav", windows)
        self.store_event(EventKind.ALARM_RAISED, machine, alarm_id=alarm_id, clip=clip, **fields)
        return f"/alarms/{alarm_id}"

    def get_text(self, path):
        return extract_text(self.client.get(path))

    def post(self, path, **form):
        headers = {"Origin": "http://localhost"}
        return self.client.post(path, data=form, headers=headers, follow_redirects=True)

    def read_hidden_fields(self, path):
        fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', self.client.get(path).text)
        return {name: html.unescape(value) for name, value in fields}
