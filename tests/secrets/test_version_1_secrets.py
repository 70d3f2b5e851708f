"""Format version 1 hid some values that count today, and left in the clear some that are hidden today."""

from pathlib import Path

import httpx
import pytest

import cuemark

CASSETTE = Path(__file__).parents[1] / "golden" / "version-1-secrets.json"
VALUE = "example4W8bQ2rT6yM1cV9kD5"
ORDER = "5f1c9a2e-77b0-4c3d-9e41-a0b1c2d3e4f5"
CALLS = [
    (f"/orders?key={ORDER}", {}),
    ("/users?has_password=true", {"headers": {"x-team": "blue"}}),
    (f"/weather?appid={VALUE}", {"headers": {"x-team": "blue"}}),
    ("/v1/projects/prod/locations/eu/jobs", {}),
    ("/login", {"json": {"password": "two words", "home_url": f"https://me:pw@a.example/?key={ORDER}"}}),
    ("/login", {"data": {"password": "two words", "code": VALUE}}),
    ("/notes", {"json": {"text": f"About {ORDER}."}}),
]


def test_its_calls_replay(server):
    with cuemark.use_cassette(CASSETTE, include_hosts="127.0.0.1"):
        answers = [httpx.post(server.url + target, **more).json() for target, more in CALLS]
    assert answers == [{"call": number} for number in range(len(CALLS))]


@pytest.mark.parametrize(
    ("target", "body"), [(f"/weather?appid={VALUE}2", None), ("/notes", {"text": "About something else."})]
)
def test_another_request_misses(server, target, body):
    with pytest.raises(cuemark.CassetteMiss), cuemark.use_cassette(CASSETTE, include_hosts="127.0.0.1"):
        httpx.post(server.url + target, json=body)
