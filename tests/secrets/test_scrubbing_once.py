"""A redactor skips what it has read before. It must hide exactly what one that reads everything hides."""

import base64
import json
import re
import string
from random import Random
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import DONE, completion, delta

from cuemark.secrets import value_search
from cuemark.secrets.excerpts import Excerpt, SeenPieces
from cuemark.secrets.redaction import Redactor
from cuemark.secrets.roles import Rules
from cuemark.wire.messages import Request, Response

CHAT, LOGIN = "https://api.openai.com/v1/chat/completions", "https://example.com/login"
JSON, SSE = ("content-type", "application/json"), ("content-type", "text/event-stream")


class WholeTexts(SeenPieces):
    def with_shapes(self, pieces):
        return Excerpt(pieces, set(pieces))

    with_known_values = with_shapes


class ReadsEverything(Redactor):
    def __init__(self, rules):
        super().__init__(rules)
        self._seen = WholeTexts(self._searched)

    def _with_model_content(self, data, document, body):
        return self._json(data, document, body, "field")

    def _request_header(self, name, value, *, llm):
        return self._read_request_header(name, value, llm=llm)

    def rescrubbed(self, request):
        self._requests.clear()
        return super().rescrubbed(request)

    def response(self, live, *, llm):
        self._responses.clear()
        self._harmless_bodies.clear()
        return super().response(live, llm=llm)


def token(chance, size=24):
    return "".join(chance.choices(string.ascii_letters + string.digits, k=size))


def secret(chance):
    one, other = token(chance), token(chance, 9)
    shaped = [f"sk-proj-{one}{other}", f"ghp_{one}{token(chance, 12)}"]
    return chance.choice(
        [one, one, *shaped, f"{one}/+ é&{other}", f'{other}{{"{one}', f'"{one}{{', "w0rd!x#7"]
    )


def spelled(chance, value):
    def encoded(text):
        return base64.b64encode(text.encode()).decode()

    return chance.choice(
        [
            *(value, value, f"use {value} here", f"line\n{value}", quote(value), json.dumps({"note": value})),
            *(encoded(f"user:{value}"), encoded(encoded(value)), f"{value[:6]}********{value[-4:]}"),
            f"https://example.com/file?api_key={quote(value)}",
            f"postgres://app:{quote(value, safe='')}@db/main",
        ]
    )


def traffic(chance):
    """An agent's calls, each with the variables that are set before it. A secret may be quoted in any call,
    and something may give it away earlier, later or never.
    """
    secrets, messages, fields = [secret(chance) for _ in range(chance.randint(1, 6))], [], {}

    def text():
        return spelled(chance, chance.choice(secrets)) if chance.random() < 0.5 else "Nothing to see."

    def sometimes(*names):
        value = chance.choice(secrets)
        return {chance.choice(names): value} if chance.random() < 0.2 and value.isascii() else {}

    def body(value):
        spacing = chance.choice([{"separators": (",", ":")}, {"separators": (",", ":")}, {}, {"indent": 1}])
        return json.dumps(value, ensure_ascii=chance.random() < 0.8, **spacing).encode()

    for _ in range(chance.randint(2, 8)):
        headers = dict([JSON], **sometimes("authorization", "x-api-key", "x-custom"))
        answered = [(name, f"session={value}") for name, value in sometimes("set-cookie").items()]
        if chance.random() < 0.25:
            many = {f"n{n}_token": token(chance) for n in range(chance.choice([0, 0, 70]))}
            sent = body({"note": text(), **sometimes("password", "key", "ssn")})
            sent += chance.choice([b"", b"", b" " + chance.choice(secrets).encode()])  # then it is not JSON
            answer = {"note": text(), **sometimes("id"), **sometimes("access_token", "key"), **many}
            call = Request("POST", LOGIN, headers, sent), Response(200, [JSON, *answered], [body(answer)])
        else:
            messages.append({"role": "user", "content": [{"type": "text", "text": text()}]})
            said, is_streamed = text(), chance.random() < 0.5
            fields = sometimes("api_key", "ssn", "user_token") or fields
            sent = body({"messages": messages, "stream": is_streamed, **fields})
            frames = [*(delta(said[at : at + 7]) for at in range(0, len(said), 7)), DONE]
            whole = Response(200, [JSON, *answered], [body(completion(said))])
            stream = Response(200, [SSE, *answered], frames, "sse")
            call = Request("POST", CHAT, headers, sent), stream if is_streamed else whole
            messages.append({"role": "assistant", "content": said})
        yield sometimes("SERVICE_TOKEN", "S3_KEY"), *call


def recorded(redactor, calls):
    """What goes to the journal as each call ends, and then what is saved."""
    journal = []
    for variables, request, response in calls:
        llm = request.url == CHAT
        redactor.learn_environment(variables)
        clean = redactor.request(request, llm=llm)
        redactor.learn_response(response, llm=llm)
        journal.append((redactor.rescrubbed(clean), redactor.response(response, llm=llm)))
    saved = [
        (redactor.rescrubbed(clean), redactor.response(response, llm=request.url == CHAT))
        for (clean, _), (_, request, response) in zip(journal, calls, strict=True)
    ]
    return [
        (one.url, one.headers, one.body, answer.headers, answer.chunks) for one, answer in journal + saved
    ]


RULES = [Rules(), Rules(), Rules(fields=frozenset({"ssn"})), Rules(values=(re.compile(r'see\."},\{"\w+'),))]


@given(st.integers(), st.sampled_from(RULES))
@settings(max_examples=300, deadline=None, database=None)
def test_skipping_what_was_read_changes_nothing(seed, rules):
    calls = list(traffic(Random(seed)))
    fast, whole = Redactor(rules), ReadsEverything(rules)
    assert recorded(fast, calls) == recorded(whole, calls)
    assert fast.held == whole.held


def test_a_users_function_may_learn_of_a_secret_late():
    names = []
    redactor = Redactor(Rules(functions=(lambda text: text.replace(names[0], "NAME") if names else text,)))
    response = Response(200, [JSON], [json.dumps(completion("Ask Margaret")).encode()])
    redactor.response(response, llm=True)
    names.append("Margaret")
    assert b"Ask NAME" in redactor.response(response, llm=True).body


def test_each_message_is_searched_once_however_many_secrets_become_known(monkeypatch):
    read, original = [], value_search.base64_in
    monkeypatch.setattr(value_search, "base64_in", lambda text: read.append(text) or original(text))
    redactor, messages, chance = Redactor(), [], Random(0)
    for turn in range(50):
        messages.append({"role": "user", "content": f"This is message {turn}."})
        body = json.dumps({"messages": [*messages, {"role": "user", "content": "Go on."}]}).encode()
        clean = redactor.request(Request("POST", CHAT, {"x-api-key": token(chance)}, body), llm=True)
        redactor.rescrubbed(clean)
    assert "".join(read).count("This is message") == 50
