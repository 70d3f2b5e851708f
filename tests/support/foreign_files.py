"""Other recorders' files, made to order, and the command run as a user runs it."""

import json
from dataclasses import dataclass

import yaml
from scripted import chat, completion

URL = "https://api.openai.com/v1/chat/completions"
JSON = {"content-type": ["application/json"]}
KEY = "sk-proj-" + "q7Zr2LmX9vTb4NcY8wKd" * 2


def interaction(sent=None, answer=None, *, url=URL, headers=None, response_headers=JSON, status=200):
    """A call as vcrpy stores it. A body is JSON data, or text or bytes to store as they are."""

    def stored(body):
        return body if isinstance(body, str | bytes) else json.dumps(body)

    return {
        "request": {
            "method": "POST",
            "uri": url,
            "headers": {**JSON, "user-agent": ["app"], **(headers or {})},
            "body": stored(chat() if sent is None else sent),
        },
        "response": {
            "status": {"code": status, "message": "OK"},
            "headers": dict(response_headers),
            "body": {"string": stored(completion("Hello") if answer is None else answer)},
        },
    }


def as_yaml(*interactions):
    return yaml.dump({"interactions": list(interactions), "version": 1}, Dumper=yaml.CSafeDumper)


def write(path, *interactions):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_yaml(*interactions or [interaction()]))
    return path


def conversation(systems):
    """One call for each system prompt, each continuing the history of the last."""
    history, calls = [], []
    for turn, system in enumerate(systems):
        history.append({"role": "user", "content": f"Question {turn}"})
        sent = {"model": "m", "messages": [{"role": "system", "content": system}, *history]}
        calls.append(interaction(sent, completion(f"Answer {turn}")))
        history.append({"role": "assistant", "content": f"Answer {turn}"})
    return calls


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)
