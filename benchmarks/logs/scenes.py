"""An app's day of traffic: its users, their words and times, and the provider's answers."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from random import Random
from uuid import UUID

from dialects import CHAT, CLAUDE, Chat, Claude, Reply
from toy_provider import ToyProvider, tokenize

FIRST_MORNING_S = datetime(2026, 11, 2, 8, tzinfo=UTC).timestamp()
DAY_S = 86400

_SPELLING = Random(0)
_WORDS = [
    "".join(_SPELLING.choices("eeettaaooiinnshrdlucmpg", k=_SPELLING.randint(2, 9))) for _ in range(4000)
]


@dataclass(frozen=True)
class App:
    name: str
    api: Claude | Chat
    play: Callable
    kinds: tuple[str, ...]  # each would be right for its fault. A sound app has none


APPS: list[App] = []


def app(*kinds, apis=(CLAUDE, CHAT)):
    def register(play):
        APPS.extend(App(f"{play.__name__.replace('_', '-')}-{api.name}", api, play, kinds) for api in apis)
        return play

    return register


@dataclass(slots=True)
class ToyCall:
    api: Claude | Chat
    id: str
    conversation: str
    request: dict
    reply: Reply | None  # None if the call fails
    sent_s: float
    begun_s: float
    ended_s: float
    response: dict | None = None


def prose(random, words):
    chosen = random.choices(_WORDS, k=words)
    return " ".join(" ".join(chosen[at : at + 12]).capitalize() + "." for at in range(0, words, 12))


def iso(moment_s, timespec="milliseconds"):
    return datetime.fromtimestamp(moment_s, UTC).isoformat(timespec=timespec)


class Scene:
    """An app and its fixed twin draw the same random numbers, so they have the same users and words."""

    def __init__(self, app, seed, day, users, *, is_fixed):
        self.api, self.users, self.is_fixed = app.api, users, is_fixed
        self.random = Random(f"{app.name} {seed} {day}")
        self.start_s = FIRST_MORNING_S + day * DAY_S + self.random.uniform(0, 600)
        self.calls, self.conversation = [], ""
        author = Random(f"{app.name} {seed}")  # what the app is made of stays from day to day
        self.system, self.other_system = (prose(author, author.randint(1300, 2000)) for _ in range(2))
        schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
        self.tools = [("_".join(author.sample(_WORDS, 2)), prose(author, 50), schema) for _ in range(8)]

    def text(self, least_words, most_words):
        return prose(self.random, self.random.randint(least_words, most_words))

    def table(self):
        """A tool's output, which takes more tokens for its bytes than prose does."""
        names = self.random.choices(_WORDS, k=self.random.randint(15, 60))
        return "\n".join(f"{name}: {self.random.uniform(0, 900):.2f}, in stock" for name in names)

    def uuid(self):
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def turns(self, least=1, most=12):
        """Short conversations are the commonest."""
        return int(self.random.triangular(least, most + 1, least))

    def arrivals(self, gap_s=(5, 40), most=None):
        """The time at which each user begins. The calls that follow are that user's."""
        gaps = [self.random.uniform(*gap_s) for _ in range(min(self.users, most or self.users) - 1)]
        for at_s in accumulate(gaps, initial=self.start_s):
            self.conversation = self.uuid()
            yield at_s

    def reply(self, tools=()):
        if not tools:
            return Reply(self.text(60, 260))
        name = self.random.choice(tools)[0]
        return Reply(self.text(8, 30), name, self._id(), {"query": self.text(3, 8)})

    def send(self, at_s, request, reply):
        begun_s = at_s + self.random.uniform(1, 2.5)
        ended_s = begun_s + (len(reply.text) / 300 if reply else 0)
        call = ToyCall(self.api, self._id(), self.conversation, request, reply, at_s, begun_s, ended_s)
        self.calls.append(call)
        return call

    def chat(self, at_s, turns, request_of, *, ask=None, pause_s=lambda random: random.uniform(8, 120)):
        """`request_of` takes the history and the time, and `ask` a question and the time."""
        history = []
        for _ in range(turns):
            question = self.text(10, 80)
            history.append(self.api.user(ask(question, at_s) if ask else question))
            call = self.send(at_s, request_of(history, at_s), self.reply())
            history.append(self.api.assistant(call.reply))
            at_s = call.ended_s + pause_s(self.random)

    def agent(self, at_s, steps, request_of, *, tools=None, meanwhile=lambda history, at_s: at_s):
        """`meanwhile` runs after each tool, and gives the time at which it is done. So does this."""
        history = [self.api.user(self.text(30, 120))]
        for _ in range(steps):
            call = self.send(at_s, request_of(history), self.reply(tools or self.tools))
            history += [self.api.assistant(call.reply), self.api.result(call.reply, self.table())]
            at_s = meanwhile(history, call.ended_s + self.random.uniform(0.2, 10))
        return self.send(at_s, request_of(history), self.reply()).ended_s

    def _id(self):
        return f"{self.random.getrandbits(96):024x}"


class Deployment:
    """An app, or its fixed twin, with a bill of its own."""

    def __init__(self, app, seed, users, *, is_fixed=False):
        self.app, self._seed, self._users, self._is_fixed = app, seed, users, is_fixed
        self.provider = ToyProvider()

    def calls_of(self, day):
        scene = Scene(self.app, self._seed, day, self._users, is_fixed=self._is_fixed)
        self.app.play(scene)
        for call in sorted(scene.calls, key=lambda call: call.sent_s):
            output_tokens = len(tokenize(call.reply.text)) if call.reply else 0
            call.response = call.api.answer(
                self.provider, call, output_tokens=output_tokens, first_token_s=call.begun_s - call.sent_s
            )
        return scene.calls


def as_they_end(deployments, day=0):
    calls = (call for deployment in deployments for call in deployment.calls_of(day))
    return sorted(calls, key=lambda call: call.ended_s)
