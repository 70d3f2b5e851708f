"""Placeholder credentials stand for those that the recording used, and for no others."""

import os
import shutil
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from google import genai
from scripted import chat, completion, json_reply

import cuemark
from cuemark import CassetteMiss

KEY = "dummy-credential-0123456789"
PLACEHOLDER = "cuemark-placeholder"


def placeholders():
    return {name for name, value in os.environ.items() if value == PLACEHOLDER}


@pytest.fixture(autouse=True)
def _answers(server):
    server.respond = lambda request: json_reply(completion("Hi"))


@pytest.fixture
def recorded(record, replay):
    """Records `work` with these variables. Returns those that then get a placeholder."""

    def run(work, variables, **options):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            with record(include_hosts="127.0.0.1", **options):
                work()
        with replay(include_hosts="127.0.0.1", **options):
            work()
            return placeholders()

    return run


@pytest.mark.parametrize(
    ("name", "slot"),
    [
        ("SEARCH_TOKEN", lambda key: {"headers": {"authorization": f"Bearer {key}"}}),
        ("GATEWAY", lambda key: {"headers": {"x-api-key": key}}),
        ("MAIL_PASSWORD", lambda key: {"auth": ("me", key)}),
        ("MAPS_KEY", lambda key: {"params": {"api_key": key}}),
        ("SEARCH_SECRET", lambda key: {"json": {"api_key": key}}),
    ],
)
def test_any_variable_that_held_a_credential_gets_one(server, recorded, name, slot):
    def work():
        httpx2.post(server.url, **slot(os.environ[name]))

    assert recorded(work, {name: KEY, "GROQ_API_KEY": "set but not used"}) == {name}


def test_a_setting_that_equals_a_short_key_gets_none(server, recorded):
    def work():
        httpx2.post(server.url, headers={"x-api-key": "test"})

    assert recorded(work, {"STAGE": "test"}) == set()


def test_a_client_that_is_built_and_never_called_still_starts(server, recorded):
    def work():
        with openai.OpenAI(base_url=f"{server.url}/v1") as client:
            client.chat.completions.create(**chat())
        anthropic.Anthropic().close()
        assert not os.environ.get("MISTRAL_API_KEY")
        os.environ.copy()

    variables = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": "a", "GROQ_API_KEY": "b"}
    assert recorded(work, variables) == {"OPENAI_API_KEY", "ANTHROPIC_API_KEY"}


@pytest.mark.parametrize(
    ("authorization", "names"),
    [
        (f"Bearer {KEY}", {"GROQ_API_KEY"}),
        ("AWS4-HMAC-SHA256 Credential=a/b, Signature=c", {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}),
    ],
)
def test_a_key_from_elsewhere_gets_the_providers_usual_variable(server, recorded, authorization, names):
    def work():
        httpx2.post(server.chat_url, json=chat(), headers={"authorization": authorization})

    assert recorded(work, {}, providers={server.url: "groq"}) == names


@pytest.fixture
def version_1(path):
    shutil.copy(Path(__file__).parents[1] / "golden" / "version-1-chat.json", path)


def test_an_old_file_gets_every_usual_one_and_real_keys_stay(version_1, replay, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "real")
    monkeypatch.setenv("MISTRAL_API_KEY", "")
    before = dict(os.environ)
    with replay():
        with replay():
            pass
        assert placeholders() >= {"OPENAI_API_KEY", "MISTRAL_API_KEY", "AWS_SECRET_ACCESS_KEY"}
        assert not placeholders() & {"GEMINI_API_KEY", "GOOGLE_API_KEY"}
    assert dict(os.environ) == before


def test_a_store_that_cannot_say_gets_every_usual_one(replay):
    with replay(store=cuemark.MemoryCache()):
        assert "ANTHROPIC_API_KEY" in placeholders()


def test_setdefault_wins_and_its_value_stays(version_1, replay):
    with replay():
        assert os.environ.setdefault("GROQ_API_KEY", "mine") == "mine"
    assert os.environ.pop("GROQ_API_KEY") == "mine"


def test_an_unrecorded_block_gets_what_its_neighbours_used_or_is_told_how_to_record(
    server, recorded, tmp_path
):
    def work():
        with openai.OpenAI(base_url=f"{server.url}/v1") as client:
            client.chat.completions.create(**chat())

    with (
        pytest.raises(openai.OpenAIError, match='record="missing"'),
        cuemark.use_cassette(tmp_path / "new.json"),
    ):
        work()
    recorded(work, {"OPENAI_API_KEY": KEY})
    with pytest.raises(CassetteMiss), cuemark.use_cassette(tmp_path / "new.json"):
        work()


def vertex_key():
    """The key of a client that is given no project. With a key, it is in express mode."""
    with genai.Client(vertexai=True) as client:
        return client._api_client.api_key


@pytest.mark.parametrize(
    ("route", "key"),
    [("projects/p/locations/global/publishers/google", None), ("publishers/google", PLACEHOLDER)],
)
def test_vertex_is_in_express_mode_only_if_an_old_file_was(version_1, path, replay, route, key):
    url = f"https://aiplatform.googleapis.com/v1beta1/{route}/models/m:generateContent"
    path.write_text(path.read_text().replace("http://127.0.0.1:9/v1/chat/completions", url))
    with replay():
        assert vertex_key() == key
        assert placeholders() >= {"GOOGLE_API_KEY", "GEMINI_API_KEY"}


def test_a_scripted_test_neither_puts_vertex_in_express_mode_nor_gets_a_warning(server, replay, caplog):
    with replay() as cassette:
        cassette.reply("Hi")
        assert vertex_key() is None
        with genai.Client(http_options={"base_url": server.url}) as client:
            config = {"automatic_function_calling": {"disable": True}}
            assert client.models.generate_content(model="m", contents="Hello", config=config).text == "Hi"
    assert not caplog.messages


def test_two_real_google_keys_still_get_the_warning(version_1, replay, caplog, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "one")
    monkeypatch.setenv("GEMINI_API_KEY", "other")
    with replay():
        assert vertex_key() == "one"
    assert "Both GOOGLE_API_KEY and GEMINI_API_KEY" in caplog.text
