"""What compression keeps of each type of content."""

import json
import os
import random
import re
import subprocess
import sys

import needles
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cuemark.compress.check import samples
from cuemark.compress.compression import compress
from cuemark.compress.rarity import of_lines
from cuemark.strategies import tool_outputs

NOTE = re.compile(r"\[cuemark:[0-9a-f]{10} (\d+) (\w+) left out\]")
ERROR = "ERROR could not open /var/db/orders: permission denied"
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | tool_outputs(max_chars=900),
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(st.text(max_size=5), inner, max_size=12),
    max_leaves=40,
)


@pytest.mark.parametrize("kind", needles.KINDS)
def test_the_needle_is_kept_in_under_a_tenth_of_the_size(kind):
    for text, needle in needles.outputs(kind, range(20)):
        short = compress(text)
        assert needle in short and len(short) < len(text) / 10


def test_a_table_in_which_nothing_stands_out_folds_to_a_tenth():
    for text in (samples.text("json", 20_000, n) for n in range(5)):
        assert len(compress(text)) < len(text) / 10


def test_data_is_folded_like_its_text():
    [(text, needle)] = needles.outputs("JSON table, null", [0])
    for response in ({"rows": json.loads(text)}, {"output": text}):
        short = json.dumps(compress(response))
        assert needle in short and len(short) < len(text) / 10


def test_the_result_does_not_depend_on_the_hash_seed():
    program = (
        "import needles; from cuemark.compress.compression import compress;"
        "print([compress(text) for kind in needles.KINDS for text, _ in needles.outputs(kind, [0])])"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second


def test_a_count_of_no_errors_is_no_error():
    lines = [f"step {n} went well" + " errors=0" * (n % 3 == 1) for n in range(900)]
    assert compress("\n".join(lines)).count("errors=0") == 1


def test_a_note_without_a_handle_also_marks_a_text_as_compressed():
    text = samples.text("log", 5000) + "[... 120 lines left out]"
    assert compress(text) is text


@pytest.mark.parametrize("kind", ["log", "json", "code", "prose"])
@pytest.mark.parametrize("chars", [2000, 50_000])
def test_each_type_shrinks_and_says_what_it_left_out(kind, chars):
    text = samples.text(kind, chars)
    short = compress(text)
    assert len(short) < len(text) / 3 and NOTE.search(short)


def test_a_log_keeps_its_ends_and_every_error_and_counts_the_rest():
    lines = [f"step {n} went well" for n in range(500)]
    lines[100], lines[300] = ERROR, "FAILED tests/test_job.py::test_run"
    lines[200:203] = ["Traceback (most recent call last):", '  File "job.py", line 3', "KeyError: 'region'"]
    short = compress("\n".join(lines)).split("\n")
    kept = [line for line in short if not NOTE.match(line)]
    assert {lines[n] for n in (0, 100, 200, 201, 202, 300, 499)} <= set(kept)
    assert len(kept) + sum(int(found[1]) for line in short if (found := NOTE.match(line))) == 500


@pytest.mark.parametrize("kind", ["log", "code", "prose"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_error_line_survives_in_any_text(kind, end):
    text = f"{samples.text(kind, 9000)}\n{ERROR}\n{samples.text(kind, 9000, 1)}".replace("\n", end)
    short = compress(text)
    assert ERROR in short and len(short) < len(text) / 3


def test_json_keeps_its_shape_its_errors_and_its_numbers():
    rows = [{"id": n, "state": "done", "error": None} for n in range(300)]
    rows[150]["error"] = "disk full"
    text = (
        '{"total": 1.10, "big": 123456789012345678901234567890, "rows": ' + json.dumps(rows, indent=1) + "}"
    )
    short = compress(text)
    assert short.startswith('{"total": 1.10, "big": 123456789012345678901234567890,')
    kept = json.loads(short)["rows"]
    assert rows[0] in kept and rows[150] in kept
    assert sum(int(NOTE.match(row)[1]) if isinstance(row, str) else 1 for row in kept) == 300


def test_a_diff_keeps_files_and_changes_before_context():
    context = "".join(f" unchanged line {n}\n" for n in range(100))
    short = compress(
        f"--- a/job.py\n+++ b/job.py\n@@ -1,201 +1,201 @@\n{context}-wait(1)\n+wait(9)\n{context}{ERROR}"
    )
    assert NOTE.sub(r"\1 \2", short).split("\n") == [
        *["--- a/job.py", "+++ b/job.py", "@@ -1,201 +1,201 @@", "100 lines"],
        *["-wait(1)", "+wait(9)", "100 lines", ERROR],
    ]


def test_changes_of_which_none_stands_out_are_all_kept_up_to_a_limit():
    def diff(count):
        return needles.diff_of(f"-size_{n} = get({n})\n+size_{n} = read({n})" for n in range(count))

    assert compress(diff(100)) == diff(100)
    assert len(compress(diff(5000))) < len(diff(5000)) / 10


def test_a_long_diff_keeps_every_change_if_they_differ():
    rng = random.Random(0)
    diff = needles.diff_of(f"+{needles.code(rng)}" for _ in range(800))
    assert compress(diff) == diff


def test_an_error_word_in_a_name_is_no_error():
    lines = [f"test_{word}_{other} PASSED" for word in needles.WORDS for other in needles.WORDS] * 3
    lines[300:320] = [f"test_{word}_error PASSED" for word in needles.WORDS + needles.WORDS[:7]]
    found = of_lines(lines)
    assert max(found.scores) < found.outstanding


def test_source_code_keeps_its_outline():
    body = "        total += 1\n" * 30
    short = compress(
        "import os\nclass Job:\n" + "".join(f"    def step_{n}(self):\n{body}" for n in range(5))
    )
    assert all(line in short for line in ["import os", "class Job:", "def step_4(self):"])
    assert short.count("total") <= 1


def test_prose_keeps_whole_sentences_from_both_ends():
    short = compress(" ".join(f"This is sentence {n}." for n in range(300)))
    assert short.startswith("This is sentence 0. ") and short.endswith(" This is sentence 299.")
    assert re.fullmatch(rf"(This is sentence \d+\. ?|{NOTE.pattern} )+", short)


@pytest.mark.parametrize("text", ["x" * 300_000, "字" * 9000, "\n" * 9000, " " * 9000, "\ud800 " * 4000])
def test_text_without_structure_shrinks_too(text):
    assert len(compress(text)) < len(text) / 3


def test_json_too_deep_to_read_is_left_alone():
    text = "[" * 50_000 + "]" * 50_000
    assert compress(text) == text


@seed(4)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(tool_outputs(max_chars=3000) | st.text(), max_size=4).map("".join))
def test_it_never_lengthens_and_is_idempotent(text):
    short = compress(text)
    assert len(short) <= len(text) and compress(short) == short
    assert short == text or NOTE.search(short)


@seed(5)
@settings(max_examples=100, deadline=None, database=None)
@given(DOCUMENTS.map(lambda value: {"result": value}), st.sampled_from([None, 2]))
def test_json_stays_valid(document, indent):
    short = compress(json.dumps(document, indent=indent))
    assert list(json.loads(short)) == ["result"] and compress(short) == short
    assert compress(compress(document)) == compress(document)


@pytest.mark.parametrize(
    "line",
    [
        "Segmentation fault (core dumped)",
        "ls: cannot access 'out': No such file or directory",
        "sh: 1: make: not found",
        "curl: (28) Connection timed out after 5001 milliseconds",
        "E       assert 3 == 2",
    ],
)
def test_common_failures_that_do_not_say_error_are_kept(line):
    steps = "step went well\n" * 500
    assert line in compress(f"{steps}{line}\n{steps}")
    assert line in compress({"stdout": f"{steps}{line}\n{steps}"})["stdout"]


@pytest.mark.parametrize(
    ("usual", "rare"), [("订单{}处理成功", "订单{}支付失败"), ("注文{}は完了", "注文{}は失敗")]
)
def test_a_rare_line_is_kept_in_a_script_without_spaces(usual, rare):
    text = "\n".join((rare if n == 211 else usual).format(n) for n in range(500))
    assert rare.format(211) in compress(text) and len(compress(text)) < len(text) / 5
