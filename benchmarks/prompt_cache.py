"""Times the prompt-cache assertions, `project` and `check_compressor`: python benchmarks/prompt_cache.py

An agent resends its history on every turn, so ten times the turns is about a hundred times the bytes.
Each figure is the least CPU time of three runs, and an assertion's includes parsing the requests.
"""

import gc
import json
import time
from functools import partial

from hypothesis.strategies import just

import cuemark
from cuemark.compress.check import samples
from cuemark.strategies import turns

SIZES = (40, 400)
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": samples.text("prose", 300, n)}}
    for n in range(12)
]
KINDS = list(samples.WRITERS)


def requests(count, start=0):
    """The messages of each request of an agent with 2 kB tool results."""
    outputs = [[(KINDS[n % len(KINDS)], 2000 + start)] for n in range(count - 1)]
    history = []
    for added in turns(samples.conversation("openai-chat", 5000, outputs)):
        history = history + added
        yield history


def exchanges(sent):
    found, read = [], 0
    for messages in sent:
        body = json.dumps({"model": "gpt-4.1", "tools": TOOLS, "messages": messages}).encode()
        usage = {"prompt_tokens": len(body) // 4, "prompt_tokens_details": {"cached_tokens": read}}
        found.append((body, json.dumps({"usage": usage}).encode()))
        read = usage["prompt_tokens"]
    return found


def calls_of(recorded):
    url = "http://127.0.0.1/v1/chat/completions"
    return [
        cuemark.Call.of(
            cuemark.Recording(cuemark.Response(chunks=[answer]), cuemark.Request("POST", url, {}, body))
        )
        for body, answer in recorded
    ]


def ask_after_each(recorded):
    first, *rest = calls_of(recorded)
    calls = [first]
    cache = cuemark.PromptCache(calls)
    for call in rest:
        calls.append(call)
        cache.assert_holds()


def audit(recorded, check, fails=False):
    try:
        check(cuemark.PromptCache(calls_of(recorded)))
    except AssertionError:
        if not fails:
            raise
    else:
        assert not fails, "the planted break went unnoticed"


def best(work):
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def assertion(check, change=lambda messages: messages, fails=False):
    def measure(count):
        recorded = exchanges(map(change, requests(count)))
        return best(partial(audit, recorded, check, fails)), sum(len(body) for body, _ in recorded)

    return measure


def clear_old(messages):
    old = [m | {"content": "(cleared)"} if m["role"] == "tool" else m for m in messages[:-4]]
    return old + messages[-4:]


def one_off_calls(question):
    def measure(count):
        brief = {"role": "system", "content": samples.text("prose", 5000)}
        sent = ([brief, {"role": "user", "content": question.format(n)}] for n in range(count * 15 // 2))
        recorded = exchanges(sent)
        check = cuemark.PromptCache.assert_prefix_stable
        return best(partial(audit, recorded, check)), sum(len(body) for body, _ in recorded)

    return measure


def projection(count):
    runs = iter([list(requests(count, start)) for start in range(3)])  # new outputs, so none is remembered

    def work():
        with cuemark.CacheMarkLedger() as ledger:
            for number, history in enumerate(next(runs)):
                cuemark.project(history, ledger=ledger, provider_id="p")
                ledger.apply_usage("p", cuemark.Usage(100 * number + 1300, cache_read=100 * number + 1200))

    return best(work), sum(len(json.dumps(history)) for history in requests(count))


def one_output(kind):
    def measure(count):
        texts = iter([samples.text(kind, count * 5000, seed) for seed in range(3)])

        def work():
            message = {"role": "tool", "tool_call_id": "1", "content": next(texts)}
            cuemark.project([message], ledger=cuemark.CacheMarkLedger(), provider_id="p")

        return best(work), count * 5000

    return measure


def search(count):
    """One conversation of exactly `count` turns."""
    sent = list(requests(count))
    work = partial(cuemark.check_compressor, cuemark.project, conversations=just(sent[-1]), max_examples=1)
    return best(work), sum(len(json.dumps(history)) for history in sent)


def main():
    cache = cuemark.PromptCache
    rows = {
        "assert_holds": assertion(cache.assert_holds),
        "assert_progression": assertion(cache.assert_progression),
        "assert_suffix_only": assertion(cache.assert_suffix_only),
        "assert_prefix_stable": assertion(cache.assert_prefix_stable),
        "assert_hit_rate": assertion(lambda found: found.assert_hit_rate(0.5)),
        "  a rewrite on every turn": assertion(cache.assert_prefix_stable, clear_old, fails=True),
        "  a sliding window": assertion(
            cache.assert_prefix_stable, lambda m: m[:1] + m[1:][-20:], fails=True
        ),
        "  300 and 3,000 one-off calls": one_off_calls("Classify ticket {}"),
        "  300 and 3,000 equal calls": one_off_calls("Tell a joke"),
        "project, on every turn": projection,
        **{f"project, 0.2 and 2 MB of {kind}": one_output(kind) for kind in KINDS},
        "check_compressor, one conversation": search,
    }
    print(f"{'':34}{'40 turns':>12}{'400 turns':>12}{'time grows':>12}{'bytes grow':>12}")
    for name, measure in rows.items():
        (small_s, small_bytes), (large_s, large_bytes) = map(measure, SIZES)
        growth = f"{large_s / small_s:>11.0f}x{large_bytes / small_bytes:>11.0f}x"
        print(f"{name:34}{small_s * 1000:>9.1f} ms{large_s * 1000:>9.1f} ms{growth}")
    each_s = best(partial(ask_after_each, exchanges(requests(1000))))
    print(f"\nassert_holds after each of 1,000 calls of that agent: {each_s:.2f} s")
    passing_s = best(partial(cuemark.check_compressor, cuemark.project))
    print(f"check_compressor(project) with its defaults: {passing_s:.2f} s")
    print(f"finding and shrinking a sliding window: {best(catch_a_window):.2f} s")


def catch_a_window():
    try:
        cuemark.check_compressor(lambda messages, _: messages[:1] + messages[1:][-20:])
    except AssertionError:
        return
    raise SystemExit("the sliding window went unnoticed")


if __name__ == "__main__":
    main()
