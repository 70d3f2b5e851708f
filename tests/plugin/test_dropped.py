"""A recording that `missing` dropped as unused is not paid for again."""

import pytest

MISSING = "--cassette-record=missing"


@pytest.fixture
def paid(project):
    """Runs the test with a prompt, and says how many calls went live."""

    def run(prompt, flag=MISSING, options=""):
        project.write(f"@pytest.mark.cassette({options})\ndef test_it():\n    ask({prompt!r})")
        before = len(project.server.requests)
        project.passes(flag)
        return len(project.server.requests) - before

    return run


def test_a_request_that_comes_back_gets_its_old_answer(project, paid):
    paid("first")
    before = project.cassettes()
    assert [paid("second"), paid("third"), paid("first")] == [1, 1, 0]
    assert project.cassettes() == before
    assert [paid("second"), paid("first"), paid("first", "--cassette-record=none")] == [0, 0, 0]


def test_all_forgets_them(paid):
    assert [paid("first"), paid("second"), paid("second", "--cassette-record=all"), paid("first")] == [1] * 4


def test_so_does_deleting_the_cassette(project, paid):
    paid("first"), paid("second")
    next(project.path.glob("cassettes/**/*.json")).unlink()
    assert paid("first") == 1


def test_an_expired_one_is_not_used(paid):
    paid("first"), paid("second")
    assert paid("first", options="ttl=0.001") == 1


def test_a_new_rule_holds_for_what_is_kept(project, paid):
    paid("first for Ada")
    paid("second", options="redact={'values': ['Ada']}")
    [kept] = [file.read_text("utf-8") for file in project.cache.glob("dropped/*")]
    assert "first for REDACTED" in kept and "Ada" not in kept


def test_only_the_latest_are_kept(project, paid):
    project.write("@pytest.mark.cassette\ndef test_it():\n    for n in range(130): ask(str(n))")
    project.passes(MISSING)
    paid("second"), paid("third")
    [kept] = project.cache.glob("dropped/*")
    assert len(kept.read_bytes().splitlines()) == 101
