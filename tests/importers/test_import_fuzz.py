"""Whatever a file holds, the commands give a result or a `CassetteError`.

CUEMARK_FUZZ sets the number of examples, and then a new seed is drawn.
"""

import copy
import json
import math
import os

import yaml
from foreign_files import URL, as_yaml, interaction
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scripted import DONE, chat, completion, delta

import cuemark
from cuemark.storage.importers import yaml_data
from cuemark.storage.importers.size_limit import Allowance

EXAMPLES = int(os.environ.get("CUEMARK_FUZZ", 0))
fuzz = settings(
    max_examples=EXAMPLES or 100,
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

PLAIN = interaction()
STREAM = interaction(
    chat(stream=True), delta("Hi") + DONE, response_headers={"date": ["x"], "content-encoding": "br"}
)
SIDE = {"method": "POST", "url": URL, "headers": [{"name": "a", "value": "b"}]}
SEEDS = [
    {"interactions": [PLAIN, STREAM]},
    {"requests": [PLAIN["request"]], "responses": [{"status_code": 200, "headers": {}, "content": "{}"}]},
    {
        "interactions": [
            {
                "request": {
                    **SIDE,
                    "body": {"type": "json", "content": chat(tools=[{"function": {"name": "f"}}])},
                },
                "response": {"status": 200, "parsed_body": completion("Hi")},
                "recorded_at": "2026-01-01T00:00:00",
            }
        ]
    },
    {
        "log": {
            "entries": [
                {
                    "request": {**SIDE, "postData": {"text": "{}", "params": [{"name": "a"}]}},
                    "response": {"status": 200, "content": {"text": "e30=", "encoding": "base64"}},
                }
            ]
        }
    },
]
ODD = [
    *(
        "\ud800",
        "http://[",
        "http://a:b/",
        "https://a/\x00\n",
        "gzip",
        "binary",
        "a\r\nb: c",
        "[",
        "0001-01-01T00:00+23:00",
    ),
    *(
        "multipart/form-data; boundary=x",
        "application/x-www-form-urlencoded",
        "Basic \xe9",
        "\u0660",
        "[" * 900 + "]" * 900,
    ),
    *(
        '{"a":NaN}',
        '{"messages":"\\ud800"}',
        '{"usage":{"prompt_tokens":1e999}}',
        "--x\r\nContent-Type: a\r\n\r\n--x--",
    ),
]
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
names = st.sampled_from(["string", "type", "content", "name", "text", "content-type", "$repeat"]) | st.text(
    max_size=3
)


def nested(leaves):
    return st.recursive(
        leaves, lambda v: st.lists(v, max_size=3) | st.dictionaries(names, v, max_size=3), max_leaves=6
    )


def places(value):
    for step in value if isinstance(value, dict) else range(len(value)):
        yield value, step
        if isinstance(value[step], dict | list):
            yield from places(value[step])


@st.composite
def edited_documents(draw):
    document = json.loads(json.dumps(draw(st.sampled_from(SEEDS)), default=bytes.decode))
    for _ in range(draw(st.integers(1, 3))):
        parent, step = draw(st.sampled_from(list(places(document)) or [({0: 0}, 0)]))
        if draw(st.integers(0, 5)) == 0:
            del parent[step]
        else:
            parent[step] = copy.deepcopy(draw(st.sampled_from(ODD) | nested(scalars | st.binary(max_size=8))))
    try:
        return yaml.dump(document, Dumper=yaml.CSafeDumper).encode()
    except UnicodeEncodeError:
        return json.dumps(document, default=bytes.hex).encode()


@st.composite
def edited_bytes(draw):
    data = as_yaml(PLAIN, STREAM).encode()
    tokens = [b"&a ", b"*a", b"!!binary ", b"!!int ", b"? ", b"<<: ", b"[", b"{", b"\n---\n", b"'", b"\n"]
    tokens += [
        b"!!python/object/apply:builtins.bytearray ",
        b"!!python/object/new:_io.BytesIO ",
        b"!!python/object/apply:builtins.iter ",
    ]
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        new = draw(st.sampled_from(tokens) | st.binary(max_size=3))
        data = data[:at] + new + data[at + draw(st.integers(0, 12)) :]
    return data


def survives(data, command, folder):
    (folder / "old.yaml").write_bytes(data)
    imported = command("import", "old.yaml", "--to", "out", "--force")
    results = [imported, command("show", "old.yaml"), command("check", "old.yaml")]
    if imported.status == 0 and "Skipped old.yaml" not in imported.err:
        results += [
            command("export", "out", "--to", "back", "--force"),
            command("diff", "old.yaml", "out/old.json"),
        ]
        old, new = (cuemark.load(folder / name).calls for name in ("old.yaml", "out/old.json"))
        assert [(c.key, c.response.body) for c in old] == [(c.key, c.response.body) for c in new]
        assert all(result.status < 2 for result in results), results
    assert not [result.err for result in results if "cuemark failed" in result.err]


@fuzz
@given(edited_documents() | edited_bytes())
def test_any_edit_of_a_cassette_gives_a_result_or_a_clear_error(command, tmp_path, data):
    survives(data, command, tmp_path)


@fuzz
@given(nested(scalars | st.binary(max_size=8) | st.text("0123456789.e+-_:xon~", max_size=6)))
@example([math.inf, -math.inf, math.nan])
def test_what_pyyaml_writes_is_read_back_unchanged(value):
    read = yaml_data.parse(
        yaml.dump([value], Dumper=yaml.CSafeDumper, sort_keys=False).encode(), Allowance(0)
    )
    assert repr(read) == repr([value])
