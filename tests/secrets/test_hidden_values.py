"""Nothing secret reaches the file, what is hidden still counts, and ordinary data comes back."""

import base64
import json
import re
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import Reply, chat, completion, json_reply

from cuemark import CassetteFile, CassetteMiss
from cuemark.secrets.redaction import Redactor
from cuemark.secrets.value_search import KnownValues
from cuemark.wire.messages import Request, Response

ONE, OTHER = "Hn4xW8bQ2rT6yM1cV9kD5sLp", "Jt7cR3mZ9wB5nX2qF8vK4gYe"
ORDER = "5f1c9a2e-77b0-4c3d-9e41-a0b1c2d3e4f5"
ODD = 'w9K"e4/Lz&7 é\\u2Qm8Xv3Rb6'


@pytest.fixture
def record(record):
    return lambda **options: record(include_hosts="127.0.0.1", **options)


@pytest.fixture
def replay(replay):
    return lambda **options: replay(include_hosts="127.0.0.1", **options)


@pytest.fixture
def stored(path, command):
    """The file's text, which must pass the check."""

    def read():
        ran = command("check", "--only", "secrets", path)
        assert ran.status == 0, ran.out
        return path.read_text()

    return read


@pytest.fixture
def ask(server):
    return lambda prompt: httpx.post(server.chat_url, json=chat(prompt)).json()


SENT = {
    "query": lambda s: {"params": {"client_key": s}},
    "run-together": lambda s: {"params": {"appid": s}},
    "json": lambda s: {"json": {"account": {"signingSecret": s}}},
    "list": lambda s: {"json": {"api_keys": [s]}},
    "pair": lambda s: {"json": {"env": [{"name": "DB_PASSWORD", "value": s}]}},
    "form": lambda s: {"data": {"user[password]": s}},
    "multipart": lambda s: {"data": {"token": s}, "files": {"file": b"a"}},
    "xml": lambda s: {"content": f'<a><wsse:Password Type="text">{s}</wsse:Password></a>'},
    "json in a header": lambda s: {"headers": {"x-config": json.dumps({"targets": [{"api_key": s}]})}},
    "json in a form": lambda s: {"data": {"payload": json.dumps({"text": "a b", "secret": s})}},
    "json in a query": lambda s: {"params": {"p": json.dumps([{"token": s}])}},
    "json in json": lambda s: {"json": {"a": [json.dumps({"b": json.dumps({"password": s})})]}},
    "url in a query": lambda s: {"params": {"next": f"https://a.example/?u={quote(f'/b?c=d&api_key={s}')}"}},
    "database in a query": lambda s: {"params": {"source": f"mysql://app:{s}@db/x"}},
    "form in json": lambda s: {"json": {"body": f"user=a&client_secret={s}"}},
    "variable": lambda s: {"json": {"Env": ["A=1", f"DB_PASSWORD={s}", "B=2"]}},
    "connection string": lambda s: {"json": {"dsn": f"Server=x;User Id=a;Pwd={s};Port=1"}},
    "graphql": lambda s: {"json": {"query": f'mutation {{ login(password: "{s}") {{ ok }} }}'}},
    "parameter": lambda s: {"json": [{"ParameterKey": "DbPassword", "ParameterValue": s}]},
    "list of two": lambda s: {"json": {"headers": [["Authorization", f"Bearer {s}"]]}},
    "xml entry": lambda s: {"content": f'<a><entry key="password">{s}</entry></a>'},
    "xml-rpc": lambda s: {
        "content": f"<member><name>token</name><value><string>{s}</string></value></member>"
    },
    "shape": lambda s: {"json": {"note": f"ghp_{s}{s}"}},
    "database": lambda s: {"json": {"note": f"cannot reach mysql://app:{s}@db/x"}},
}


@pytest.mark.parametrize("place", SENT)
def test_a_value_that_looks_secret_is_hidden_and_counts(server, record, replay, stored, place):
    server.reply(json_reply({"echo": "ok"}))
    for cassette in (record, replay):
        with cassette():
            httpx.post(f"{server.url}/api", **SENT[place](ONE))
    assert ONE not in stored()
    with pytest.raises(CassetteMiss) as caught, replay():
        httpx.post(f"{server.url}/api", **SENT[place](OTHER))
    assert OTHER not in str(caught.value)


def test_a_wrong_password_misses_and_the_right_one_is_not_stored(server, record, replay, stored):
    server.reply(json_reply({}))
    with record():
        httpx.post(f"{server.url}/login", json={"pwd": "swordfish"})
    assert "swordfish" not in stored()
    with pytest.raises(CassetteMiss, match="redact"), replay():
        httpx.post(f"{server.url}/login", json={"pwd": "tuna"})


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"data": {"webhookSecret": ONE}}),
        json.dumps({"SecretString": json.dumps({"password": ONE})}),
        f"oauth_token_secret={ONE}&user=a",
        f"<Credentials>\n <SessionToken>{ONE}</SessionToken></Credentials>",
        f'<input name="csrf_token" value="{ONE}">',
        json.dumps({"primaryKey": ONE}),
        json.dumps({"Tags": [{"Key": "API_TOKEN", "Value": ONE}]}),
        json.dumps({"connection": f"Endpoint=sb://a.example/;SharedAccessKey={ONE}"}),
        json.dumps({"next": f"https://a.example/home;jsessionid={ONE}"}),
        f"region = eu\napi_key: {ONE}\n",
    ],
)
def test_a_secret_in_an_answer_is_hidden_and_matches_when_sent_back(server, record, replay, stored, body):
    server.reply(Reply([body.encode()]), json_reply({}))
    for cassette in (record, replay):
        with cassette():
            token = re.search(rf"{ONE}|REDACTED-\w+", httpx.get(f"{server.url}/login").text)[0]
            httpx.get(f"{server.url}/sessions/{token}")
    assert ONE not in stored()


def test_a_cookie_keeps_its_name_and_attributes():
    cookies = [("set-cookie", f"sid={ONE}; Path=/; HttpOnly"), ("set-cookie", "theme=dark; Path=/")]
    session, theme = Redactor().response(Response(headers=cookies), llm=False).headers
    assert re.fullmatch(r"sid=REDACTED-\w+; Path=/; HttpOnly", session[1])
    assert theme == cookies[1]


@pytest.mark.parametrize(
    "answer",
    [
        {"errors": {"password": "required", "api_key": ["is not valid"]}, "password": "Too short, sorry"},
        {"key": ORDER, "session_id": ONE, "next_page_token": OTHER, "token_type": "bearer"},
        {"pass": "partial", "url": "https://shop.example/p?code=A1B2C3D4E5F6G7", "need": ["password", "pin"]},
        [{"key": f"uploads/{ORDER}/a"}, {"Key": f"{ONE}.png"}],
        {"listing": f"<Contents><Key>{ONE}</Key></Contents>"},
        completion("Set it to sk-proj-abc123def456ghi789jkl012mno345pqr678, or postgres://me:secret@db"),
    ],
)
def test_what_is_no_secret_comes_back_as_it_was(server, record, replay, stored, answer):
    server.reply(json_reply(answer))
    for cassette in (record, replay):
        with cassette():
            assert httpx.get(f"{server.url}/api").json() == answer
    stored()


@pytest.mark.parametrize("listed_first", [True, False])
def test_the_id_of_a_record_comes_back(server, record, replay, ask, listed_first):
    answers = [{"id": ORDER}] * listed_first + [{"found": ORDER}, completion(f"{ORDER} has shipped")]
    server.reply(*map(json_reply, answers))
    for cassette in (record, replay):
        with cassette():
            got = [httpx.get(f"{server.url}/orders").json()] if listed_first else []
            got += [httpx.get(f"{server.url}/orders?key={ORDER}").json(), ask(f"Where is {ORDER}?")]
        assert got == answers


def test_a_volatile_rule_covers_a_hidden_value(server, record, replay):
    server.reply(json_reply({}))
    for cassette, key in ((record, ORDER), (replay, ORDER.replace("5", "6"))):
        with cassette(volatile="uuid"):
            httpx.get(f"{server.url}/orders?key={key}")
    assert len(server.requests) == 1


def test_a_project_leaves_the_key_only_at_its_provider(server, record, replay):
    def post(project, rest):
        httpx.post(f"{server.url}/v1/projects/{project}/locations/eu/{rest}", json={"contents": []})

    model = "publishers/google/models/m:generateContent"
    server.reply(json_reply({}), json_reply({}))
    with record():
        post("a", model), post("a", "jobs")
    with replay():
        post("b", model)
    with pytest.raises(CassetteMiss), replay():
        post("b", "jobs")


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = {
    "plain": str,
    "json twice": lambda s: json.dumps(json.dumps({"a": s})),
    "percent twice": lambda s: quote(quote(s, safe="")),
    **{
        f"base64 after {n}": lambda s, n=n: "data:;base64," + in_base64("#" * n + s + " end")
        for n in range(3)
    },
    "wrapped base64": lambda s: base64.encodebytes(f"{'#' * 50}{s} end".encode()).decode(),
}


@pytest.mark.parametrize("secret", [ONE, ODD], ids=["plain", "odd"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_known_secret_is_found_however_it_is_written_and_the_key_ignores_the_environment(
    server, record, replay, stored, ask, monkeypatch, encoding, secret
):
    encode = ENCODINGS[encoding]
    monkeypatch.setenv("billing_secret", secret)
    server.reply(json_reply(completion("a")))
    with record():
        ask(f"Read {encode(secret)} now")
    text = stored()
    decoded = [base64.b64decode(run[: len(run) // 4 * 4]) for run in re.findall(r"[A-Za-z0-9+/]{12,}", text)]
    assert secret[-8:] not in text + repr(decoded)
    monkeypatch.setenv("billing_secret", OTHER)
    with replay():
        ask(f"Read {encode(OTHER)} now")
    monkeypatch.delenv("billing_secret")
    with replay():
        ask(f"Read {encode(secret)} now")
    with pytest.raises(CassetteMiss), replay():
        ask(f"Read {encode(OTHER)} now")


def test_a_value_that_only_the_replay_knows_as_a_secret_matches(server, record, replay, monkeypatch):
    server.reply(json_reply({}))
    for cassette in (record, replay):
        with cassette():
            httpx.post(f"{server.url}/api", json={"password": "swordfish", "project": ORDER})
        monkeypatch.setenv("PROJECT_KEY", ORDER)
    assert len(server.requests) == 1


def test_a_placeholder_stands_for_a_credential_but_a_bad_key_does_not(server, record, replay, monkeypatch):
    monkeypatch.setenv("WEATHER_API_KEY", ONE)
    server.reply(json_reply({}))
    with record():
        httpx.get(f"{server.url}/weather?api_key={ONE}")
    monkeypatch.delenv("WEATHER_API_KEY")
    for key in ("dummy", "None"):
        with replay():
            httpx.get(f"{server.url}/weather?api_key={key}")
    for key in ("invalid-key", OTHER, ""):
        with pytest.raises(CassetteMiss), replay():
            httpx.get(f"{server.url}/weather?api_key={key}")


def test_what_redact_names_is_no_wildcard(server, record, replay, ask):
    server.reply(json_reply(completion("a")))
    with record(redact={"values": ["Falcon"]}):
        ask("Project Falcon")
    with pytest.raises(CassetteMiss), replay(redact={"values": ["Falcon"]}):
        ask("Project Eagle")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REDIS_URL", f"redis://:{ONE}@cache:6379"),
        ("ALERTS_WEBHOOK", f"https://chat.example/in/{ONE}"),
        ("STORAGE", f"AccountName=a;AccountKey={ONE};Suffix=b"),
        ("SERVICE_ACCOUNT", json.dumps({"private_key": ONE})),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"a=b,x-team={ONE}"),
        ("smtppassword", ONE),
        ("API_KEYS", f"{OTHER}, {ONE}"),
        ("ADMIN_TOKENS", json.dumps([ONE, OTHER])),
    ],
)
def test_a_credential_inside_a_variable_is_known(name, value):
    assert Redactor(environ={name: value}).text(f"got {ONE}.") == "got REDACTED."


def test_a_secret_learned_later_leaves_earlier_calls_and_their_keys(server, record, replay, stored, path):
    server.reply(json_reply({}), json_reply({}))
    for cassette in (record, replay):
        with cassette() as used:
            httpx.get(f"{server.url}/check/{ONE}")
            httpx.get(f"{server.url}/me", headers={"x-api-key": ONE})
    assert ONE not in stored()
    assert [call.key for call in used.calls] == [one.key for one in CassetteFile(path).recordings()]


def test_a_tenant_named_by_a_weak_key_gets_no_full_digest(server, record, replay, path):
    server.reply(json_reply({}))
    for cassette in (record, replay):
        with cassette(tenant="hunter2000"):
            httpx.get(f"{server.url}/me", headers={"x-api-key": "hunter2000"})
    assert re.fullmatch(r"REDACTED-w..", CassetteFile(path).recordings()[0].tenant)


@given(st.lists(st.sampled_from([*'\\"&=/ ', ONE, ODD, "password", "token", in_base64(ONE), "a://b:c1@"])))
def test_scrubbing_keeps_json_valid_and_twice_is_once(pieces):
    text, redactor = "".join(pieces), Redactor(environ={"A_SECRET": ONE, "B_SECRET": ODD})
    body = json.dumps({"note": text, "password": text}).encode()
    once = redactor.request(Request("POST", f"https://a.example/?q={quote(text)}", {}, body), llm=False)
    twice = redactor.request(once, llm=False)
    assert once.json is not None and ONE not in once.url + once.body.decode()
    assert (twice.url, twice.body) == (once.url, once.body)


def test_each_of_many_known_values_is_found():
    known, values = KnownValues(), [f"id-{number:05}" for number in range(300)]
    for value in values:
        known.add(value)
    text = "".join(" " * (index % 7) + value for index, value in enumerate(values))
    assert [text[start:end] for start, end, _ in sorted(known.find(text))] == values
