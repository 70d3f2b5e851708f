"""One call to a model, for child processes. It needs only the standard library."""

import json
import os
import urllib.request
from pathlib import Path


def _body(text):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]})


def ask(url, text="Hi"):
    request = urllib.request.Request(url, _body(text).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def ask_aloud(url, file):
    file.write_text(ask(url))


def note_key(file):
    Path(file).write_text(os.environ["OPENAI_API_KEY"])


def report(url, file):
    Path(file).write_text(f"{ask(url)}, {os.environ['OPENAI_API_KEY']}, {os.environ.get('HTTPS_PROXY')}")


def curl(url, text="Hi"):
    return ["curl", "-sS", "-H", "content-type: application/json", "-d", _body(text), url]
