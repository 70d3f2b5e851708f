import time

import pytest

from cuemark import CassetteError, Frame, MemoryCache


def sized(size):
    return [Frame(b"x" * size)]


def test_what_was_used_longest_ago_goes_first():
    cache = MemoryCache(max_entries=2)
    cache.set("a", sized(1))
    cache.set("b", sized(1))
    cache.get("a")
    cache.set("c", sized(1))
    assert sorted(cache.keys()) == ["a", "c"]


def test_bytes_are_bounded_and_replacing_frees_them():
    cache = MemoryCache(max_bytes=100)
    for key, size in [("a", 40), ("b", 40), ("b", 60), ("c", 30)]:
        cache.set(key, sized(size))
    assert (cache.keys(), cache.stats.bytes) == (["b", "c"], 90)


def test_a_recording_that_can_never_fit_is_refused_and_evicts_nothing():
    cache = MemoryCache(max_bytes=100)
    cache.set("a", sized(1))
    with pytest.raises(CassetteError, match=r"101 bytes .* max_bytes=100"):
        cache.set("b", sized(101))
    assert cache.keys() == ["a"]


def test_expired_recordings_make_room_before_good_ones():
    cache = MemoryCache(max_entries=2, ttl=0.02)
    cache.set("old", sized(1), 60)
    cache.set("expired", sized(1))
    time.sleep(0.05)
    cache.set("new", sized(1), 60)
    assert cache.keys() == ["old", "new"]


@pytest.mark.parametrize("name", ["max_entries", "max_bytes", "ttl"])
@pytest.mark.parametrize("value", [-1, "5", None, float("nan")])
def test_a_bad_limit_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        MemoryCache(**{name: value})
