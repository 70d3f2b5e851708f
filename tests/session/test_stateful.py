"""Any history of recording runs, edits, failures, outages, kills and selections keeps three promises.

- No replay goes live.
- No answer is stale: it was given for this very prompt, a new recording replaces it, and a test does not
  fail with it three times unless a cassette holds it.
- Nothing is lost: what replayed well still does, and no answer that was paid for is asked for again.

Each step is a whole pytest run in a process of its own, so a kill is a real one.
"""

import json
from dataclasses import dataclass

import pytest
from forked import Project, forker
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from scripted import Reply, json_reply

SOURCE = """
    import json

    def log(*entry):
        with open('log', 'a') as file: print(json.dumps(entry), file=file)

    def asks(owner, prompt):
        log(owner, prompt, answer := ask(prompt))
        return answer

    def goes_on(owner, quoted):
        asks(owner, f"{owner} v{os.environ['VERSION_' + owner]} on {quoted}")
        log(owner, None, os.environ.get('END_' + owner, 'pass'))
        end('END_' + owner)

    @pytest.fixture(scope='module')
    def plan(): return asks('plan', 'plan v' + os.environ['VERSION_plan'])

    def test_alone(cassette): goes_on('alone', asks('alone', 'first'))
    def test_left(cassette, plan): goes_on('left', plan)
    def test_right(cassette, plan): goes_on('right', plan)
    @pytest.mark.cassette('shared')
    def test_one(): goes_on('one', asks('one', 'opening'))
    @pytest.mark.cassette('shared')
    def test_two(): goes_on('two', asks('two', 'opening'))
"""
TESTS = ("alone", "left", "right", "one", "two")
OUTAGES = {
    "refused key": json_reply({"error": {"message": "Wrong key"}}, 401),
    "no such model": json_reply({"error": {"message": "No such model"}}, 404),
    "error under 200": json_reply({"error": {"message": "Overloaded"}}),
    "page under 200": Reply(body=b"<html>Down</html>", headers={"content-type": "text/html"}),
}
MODES = st.sampled_from(["missing", "all"])
SELECTIONS = st.just(TESTS) | st.lists(st.sampled_from(TESTS), min_size=1, unique=True)
EDITS = st.sampled_from([None, "plan", *TESTS])
ENDS = st.sampled_from(["fail", "kill", "skip", "ctrl-c"])


@dataclass
class Seen:
    """What the app saw in one run."""

    answers: dict  # by the test or fixture, and its prompt
    ends: dict  # by each test that got to its last line
    paid: set

    def of(self, test):
        owners = (test, "plan") if test in ("left", "right") else (test,)
        return {asked: answer for asked, answer in self.answers.items() if asked[0] in owners}

    def went_well(self, test):
        return self.ends.get(test) == "pass" and not any(
            "fallback" in text for text in self.of(test).values()
        )


class History(RuleBasedStateMachine):
    def __init__(self, project):
        super().__init__()
        self.project, self.server = project, project.server
        project.write(SOURCE)
        self.versions = dict.fromkeys(["plan", *TESTS], 0)
        self.kept = {}  # the paid answers that no cassette has, by who asked what
        self.failures = {}  # by answer

    def run(self, *arguments, **variables):
        (log := self.project.path / "log").write_text("")
        before = len(self.server.requests)
        versions = {f"VERSION_{owner}": str(version) for owner, version in self.versions.items()}
        self.project.run(*arguments, **versions, **variables)
        seen = Seen({}, {}, set())
        for owner, prompt, text in map(json.loads, log.read_text().splitlines()):
            if prompt is None:
                seen.ends[owner] = text
                continue
            seen.answers[owner, prompt] = text
            if text != "fallback":
                asked, _, serial = text.rpartition(" #")
                assert asked == prompt, "stale: the answer was given for another prompt"
                if int(serial) > before:
                    seen.paid.add(text)
        return seen

    def replay(self):
        before, cassettes = len(self.server.requests), self.project.cassettes()
        self.replayed = self.run("--tb=no")
        assert len(self.server.requests) == before, "live: a replay called the provider"
        assert self.project.cassettes() == cassettes, "lost: a replay changed a cassette"

    def edit(self, owner):
        if owner:
            self.versions[owner] ^= 1  # so that a second edit brings the old prompt back
            self.replay()

    def record(self, mode, selected, **variables):
        before, files = self.replayed, self.project.cassettes()
        chosen = " or ".join(f"test_{test}" for test in selected)
        seen = self.run(f"--cassette-record={mode}", "-k", chosen, **variables)
        self.replay()
        self.check_kept_answers(mode, seen, "".join(files.values()))
        for test in TESTS:
            if before.went_well(test):
                assert self.replayed.went_well(test), f"lost: test_{test} no longer replays"
            name = f"test_app/test_{test}.json"
            if (
                '"choices"' in files.get(name, "")
                and "fallback" not in files[name]
                and not seen.went_well(test)
            ):
                assert self.project.cassettes().get(name) == files[name], f"lost: {name} was changed"
        return seen

    def check_kept_answers(self, mode, seen, saved):
        for asked, answer in seen.answers.items():
            owner, is_saved = asked[0], json.dumps(answer) in saved
            if answer in seen.paid:
                assert mode == "all" or asked not in self.kept, "lost: an answer was paid for twice"
                self.kept[asked] = answer
            elif answer != "fallback" and not is_saved:
                assert self.failures.get(answer, 0) < 2, "stale: the answer has failed its test twice"
            ends = [seen.ends.get(test) for test in (("left", "right") if owner == "plan" else (owner,))]
            is_killed = owner == "plan" and "kill" in seen.ends.values() and "pass" not in ends
            if "pass" in ends:
                self.kept = {other: kept for other, kept in self.kept.items() if other[0] != owner}
            elif {"fail", "skip"} & set(ends) and not is_killed and not is_saved:
                self.failures[answer] = self.failures.get(answer, 0) + 1
                if self.failures[answer] >= 2:
                    self.kept.pop(asked, None)

    @initialize(recorded=st.sampled_from([TESTS, TESTS[:2]]))
    def begin(self, recorded):
        self.replayed = Seen({}, {}, set())
        self.record("missing", recorded)

    @rule(edited=EDITS, mode=MODES, selected=SELECTIONS)
    def record_well(self, edited, mode, selected):
        self.edit(edited)
        seen = self.record(mode, selected)
        for test in filter(seen.went_well, selected):
            if mode == "missing" or len(selected) == len(TESTS):
                assert self.replayed.of(test) == seen.of(test), f"stale: test_{test} replays older answers"
        if mode == "all" and len(selected) == len(TESTS):
            assert set(seen.answers.values()) == seen.paid, "stale: `all` did not ask again"

    @rule(
        test=st.sampled_from(TESTS),
        is_edited=st.booleans(),
        mode=MODES,
        ends=st.lists(ENDS, min_size=1, max_size=3),
    )
    def record_and_end_badly(self, test, is_edited, mode, ends):
        self.edit(test if is_edited else None)
        for end in ends:
            self.record(mode, TESTS, **{f"END_{test}": end})

    @rule(test=st.sampled_from(["left", "right"]), end=ENDS)
    def record_the_fixture_again_without_one_of_its_tests(self, test, end):
        self.record("all", TESTS, **{f"END_{test}": end})

    @rule(edited=EDITS, mode=MODES, selected=SELECTIONS, outage=st.sampled_from(sorted(OUTAGES)))
    def record_in_an_outage(self, edited, mode, selected, outage):
        self.edit(edited)
        self.server.respond = lambda request: OUTAGES[outage]
        self.record(mode, selected)
        self.server.respond = self.project.answer


@pytest.mark.parametrize("number", range(2))
def test_no_history_goes_live_or_stale_or_loses_a_recording(server, tmp_path_factory, number):
    with forker() as process:

        @seed(number)
        def history():
            return History(Project(process, tmp_path_factory.mktemp("history"), server))

        # A run takes too long to shrink, and a failure prints its steps.
        limits = settings(max_examples=6, stateful_step_count=9, phases=[Phase.generate], database=None)
        run_state_machine_as_test(history, settings=limits)
