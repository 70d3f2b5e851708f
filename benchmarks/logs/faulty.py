"""Apps with one fault each. With `scene.is_fixed`, each is the twin that has the usual fix."""

from functools import partial

from dialects import CLAUDE
from scenes import app, iso


def _chats(scene, request_of, least=1, most=12, **options):
    for at_s in scene.arrivals():
        scene.chat(at_s, scene.turns(least, most), request_of, **options)


@app("clock")
def clock(scene):
    """The fix puts the time in each question, where it stays as it was."""

    def request_of(history, at_s):
        now = [] if scene.is_fixed else [f"The time is {iso(at_s, 'seconds')}."]
        # On Claude it costs the whole prompt, and on OpenAI only the history.
        parts = [*now, scene.system] if scene.api is CLAUDE else [scene.system, *now]
        return scene.api.request(["\n".join(parts)], history)

    def ask(question, at_s):
        return f"[{iso(at_s, 'minutes')[11:16]}] {question}" if scene.is_fixed else question

    _chats(scene, request_of, ask=ask)


@app("random-id")
def request_id(scene):
    """The fix keeps the id out of the prompt."""

    def request_of(history, _):
        line = f"Request: {scene.uuid()}\n"
        return scene.api.request([("" if scene.is_fixed else line) + scene.system], history)

    _chats(scene, request_of)


@app("tool-order")
def tool_order(scene):
    """The fix sorts the tools."""

    def request_of(history):
        tools = scene.random.sample(scene.tools, len(scene.tools))
        return scene.api.request([scene.system], history, sorted(tools) if scene.is_fixed else tools)

    for at_s in scene.arrivals():
        scene.agent(at_s, scene.turns(1, 8), request_of)


@app("sliding-window")
def sliding_window(scene):
    """The fix keeps the whole history, and so pays to read the turns that the window dropped."""

    def request_of(history, _):
        return scene.api.request([scene.system], history if scene.is_fixed else history[-13:])

    _chats(scene, request_of, 7, 15)


@app("rewrite")
def rewritten_result(scene):
    """The first tool's result is brought up to date at each step. The fix leaves it as it was."""

    def request_of(history):
        status = f"Now working on: {scene.text(4, 8)}\n"
        if len(history) > 3 and not scene.is_fixed:
            first = history[2]
            if scene.api is CLAUDE:
                content = [block | {"content": status + block["content"]} for block in first["content"]]
            else:
                content = status + first["content"]
            history = [*history[:2], first | {"content": content}, *history[3:]]
        return scene.api.request([scene.system], history, scene.tools)

    for at_s in scene.arrivals():
        scene.agent(at_s, scene.turns(3, 10), request_of)


@app("missing-marker", apis=[CLAUDE])
def no_marker(scene):
    """The fix marks the system prompt and the newest message."""
    options = {} if scene.is_fixed else {"marked": None, "tail": None}
    _chats(scene, lambda history, _: scene.api.request([scene.system], history, **options))


@app("missing-marker", apis=[CLAUDE])
def marker_stays_put(scene):
    """Only the system prompt is marked. The fix marks the newest message too."""
    tail = "last" if scene.is_fixed else None
    request_of = partial(scene.api.request, [scene.system], tools=scene.tools, tail=tail)
    for at_s in scene.arrivals():
        scene.agent(at_s, scene.turns(3, 12), request_of)


@app("unread-write", apis=[CLAUDE])
def one_off_documents(scene):
    """The fix takes the marker off the document."""
    for at_s in scene.arrivals():
        messages = [scene.api.user(scene.text(2000, 7000), "Summarise this document.")]
        request = scene.api.request([scene.system], messages, tail=None if scene.is_fixed else "first")
        scene.send(at_s, request, scene.reply())


@app("cold-start")
def fan_out(scene):
    """Questions about a new document go out at once. The fix waits for the first answer to begin."""
    for at_s in scene.arrivals():
        document, begun_s = scene.text(1500, 3500), None
        for _ in range(scene.random.randint(3, 6)):
            request = scene.api.request(
                [scene.system], [scene.api.user(document, scene.text(10, 30))], tail="first"
            )
            sent_s = (begun_s if scene.is_fixed and begun_s else at_s) + scene.random.uniform(0.001, 0.05)
            call = scene.send(sent_s, request, scene.reply())
            begun_s = begun_s or call.begun_s


def _errand_s(random):
    return random.uniform(600, 2400) if random.random() < 0.7 else random.uniform(20, 120)


def returning_users(scene, lifetime):
    def request_of(history, _):
        return scene.api.request([scene.system], history, lifetime=lifetime)

    _chats(scene, request_of, 4, 14, pause_s=_errand_s)


@app("expired")
def users_come_back(scene):
    """They are away for ten to forty minutes. The fix is the longer lifetime, whose writes cost more."""
    returning_users(scene, "1h" if scene.is_fixed else "5m")


@app("long-lifetime", apis=[CLAUDE])
def hour_on_busy_traffic(scene):
    """The fix is five minutes."""
    lifetime = "5m" if scene.is_fixed else "1h"
    _chats(scene, lambda history, _: scene.api.request([scene.system], history, lifetime=lifetime))


@app("system")
def fixed_after_varying(scene):
    """Each user's profile comes before the instructions. The fix swaps them."""

    def request_of(profile, history, _):
        if scene.is_fixed:
            return scene.api.request([scene.system, profile], history)
        return scene.api.request([profile, scene.system], history, marked=1)

    for at_s in scene.arrivals():
        scene.chat(at_s, scene.turns(1, 4), partial(request_of, f"About the user: {scene.text(40, 150)}"))
