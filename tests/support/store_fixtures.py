import json
from uuid import uuid4

import needs
import pytest
import redis_server
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

import cuemark


@pytest.fixture(scope="session")
def redis_port():
    with redis_server.running() as port:
        yield port


@pytest.fixture
def raw_redis(redis_port):
    """A plain client of an empty database."""
    import redis  # the README's example runs without it

    with redis.Redis("127.0.0.1", redis_port) as client:
        client.flushall()
        yield client


@pytest.fixture
def redis_url(redis_port, raw_redis):
    return f"redis://127.0.0.1:{redis_port}/0"


@pytest.fixture(params=["memory", "redis", "file"])
def store(request, tmp_path):
    """Each shipped store in turn, empty."""
    if request.param == "redis":
        return cuemark.RedisCache(request.getfixturevalue("redis_url"))
    return (
        cuemark.MemoryCache() if request.param == "memory" else cuemark.CassetteFile(tmp_path / "store.json")
    )


@pytest.fixture(scope="session")
def embedding():
    """The name of the embedding matcher, once its model is known to be on disk."""
    try:
        cuemark.EmbeddingMatcher()
    except cuemark.CassetteError as error:
        needs.embedding_model(error)
    return "embedding"


@pytest.fixture
def ask(server, send):
    """Sends a chat request and gives the answer's bytes. Like a model, the server never repeats itself."""

    def respond(request):
        word = uuid4().hex[:12]
        return sse_reply(delta(word), DONE) if request.json.get("stream") else json_reply(completion(word))

    def ask(text="Hi", **fields):
        return send(server.chat_url, chat(text, **fields)).body

    server.respond = respond
    return ask


@pytest.fixture
def prompts_in(path):
    return lambda: [
        c["request"]["json"]["messages"][0]["content"] for c in json.loads(path.read_text())["calls"]
    ]


class DictCache:
    """The least that a user's own `Cache` can be."""

    def __init__(self):
        self.held = {}

    def get(self, key):
        return self.held.get(key)

    def set(self, key, response):
        self.held[key] = response

    def delete(self, key):
        self.held.pop(key, None)

    def clear(self):
        self.held.clear()


class FrameCache:
    """A `StreamCache` that keeps nothing but the frames."""

    def __init__(self):
        self.held, self.ttls = {}, []

    def get_stream(self, key):
        return self.held.get(key)

    def set_stream(self, key, frames, ttl):
        self.held[key] = list(frames)
        self.ttls.append(ttl)

    def delete_stream(self, key):
        self.held.pop(key, None)


@pytest.fixture
def dict_cache():
    return DictCache()


@pytest.fixture
def frame_cache():
    return FrameCache()
