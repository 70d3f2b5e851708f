"""Stores used directly, and a store of one's own."""

import shelve

import openai

import cuemark


def test_a_store_by_hand():
    cache = cuemark.MemoryCache(max_entries=100)
    key = cuemark.stream_key({"model": "m", "messages": []}, provider="openai")
    frames = [cuemark.Frame(b"data: [DONE]\n\n", offset_ms=12.0)]
    cache.set_stream(key, frames, ttl=60)
    assert cache.get_stream(key) == frames
    assert cache.stats.hit_rate == 1


class ShelfCache:
    kind = "shelf"

    def __init__(self, shelf):
        self.shelf = shelf

    def get(self, key):
        return self.shelf.get(key)

    def set(self, key, response):
        self.shelf[key] = response

    def delete(self, key):
        self.shelf.pop(key, None)

    def clear(self):
        self.shelf.clear()


def test_a_store_of_ones_own(cassette_server, cassette, tmp_path):
    """This test's own cassette plays the provider, so that the example runs offline."""
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    for record in ("missing", "none"):
        with (
            shelve.open(tmp_path / "answers") as shelf,
            cuemark.use_cassette(tmp_path / "capital.json", store=ShelfCache(shelf), record=record),
            openai.OpenAI(base_url=cassette_server.env["OPENAI_BASE_URL"]) as client,
        ):
            reply = client.chat.completions.create(model="smollm2", messages=messages, max_tokens=30)
        assert "Paris" in reply.choices[0].message.content
    assert len(cassette.calls) == 1
