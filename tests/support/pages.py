"""Making cassettes to report on, and reading a report without a browser."""

import base64
import json
import re
import zlib

from scripted import completion, json_reply

LONG = "The rules of the house. " * 300


def answer(text, tokens=2000, cached=0):
    return json_reply(completion(text, prompt_tokens=tokens, prompt_tokens_details={"cached_tokens": cached}))


def turns(*systems, model="m", ask="Question"):
    """The bodies of one conversation, with a system prompt for each turn."""
    history = []
    for turn, system in enumerate(systems):
        history.append({"role": "user", "content": f"{ask} {turn}"})
        yield {"model": model, "messages": [{"role": "system", "content": system}, *history]}
        history.append({"role": "assistant", "content": f"Answer {turn}"})


def contents(path):
    """A report's index, and the details of each test."""
    html = path.read_text()
    index = json.loads(re.search(r'id="index">(.*?)</script>', html)[1])
    packed = re.findall(r'id="test-\d+">(.*?)</script>', html)
    return index, [json.loads(zlib.decompress(base64.b64decode(each))) for each in packed]


def without_places(causes):
    """The causes of `check --json` or `report --json`, less the fields that only one of them has."""
    names, excerpts = ("kind", "calls", "wasted_tokens", "usd", "fix"), {"before": "", "after": ""}
    return [
        {name: cause[name] for name in names} | {"example": cause["example"] | excerpts} for cause in causes
    ]
