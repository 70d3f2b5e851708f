"""Apps that use the cache as well as their traffic allows. They must raise nothing."""

from functools import partial

from dialects import CLAUDE
from faulty import returning_users
from scenes import app, iso

_HOURS_APART_S = (2 * 3600, 4 * 3600)
_VISITORS_A_DAY = 5


def _plain(scene):
    return lambda history, _: scene.api.request([scene.system], history)


def _with_tools(scene):
    return partial(scene.api.request, [scene.system], tools=scene.tools, tail="last")


@app()
def mostly_one_question(scene):
    for at_s in scene.arrivals():
        scene.chat(at_s, 1 if scene.random.random() < 0.7 else scene.turns(2), _plain(scene))


@app()
def agent(scene):
    for at_s in scene.arrivals():
        scene.agent(at_s, scene.turns(1, 10), _with_tools(scene))


@app()
def passage_last(scene):
    for at_s in scene.arrivals():
        messages = [scene.api.user(scene.text(300, 1500), scene.text(8, 30))]
        scene.send(at_s, scene.api.request([scene.system], messages, tail=None), scene.reply())


@app()
def passage_ends_system(scene):
    for at_s in scene.arrivals():
        system = [scene.system, f"Context: {scene.text(300, 1500)}"]
        scene.send(
            at_s, scene.api.request(system, [scene.api.user(scene.text(8, 30))], tail=None), scene.reply()
        )


@app()
def clock_ends_system(scene):
    def request_of(history, at_s):
        return scene.api.request([scene.system, f"The time is {iso(at_s, 'seconds')}."], history, tail=None)

    for at_s in scene.arrivals():
        scene.chat(at_s, 1, request_of)


@app()
def clock_ends_prompt(scene):
    def request_of(history, at_s):
        now = f"The time is {iso(at_s, 'seconds')}."
        return scene.api.request([scene.system], history, tail="last", after=now)

    for at_s in scene.arrivals():
        scene.chat(at_s, scene.turns(), request_of)


@app()
def planner(scene):
    """Once in a run, the history goes to a planner with instructions of its own."""

    def plan(history, at_s):
        if len(history) != 5:
            return at_s
        system = ["You are the planner. List the steps that are left."]
        request = scene.api.request(system, history, scene.tools, tail=None)
        return scene.send(at_s, request, scene.reply()).ended_s

    for at_s in scene.arrivals():
        scene.agent(at_s, scene.turns(3, 8), _with_tools(scene), meanwhile=plan)


@app()
def sub_agents(scene):
    tools = scene.tools[:3]
    request_of = partial(scene.api.request, [scene.other_system], tools=tools)

    def delegate(history, at_s):
        return (
            scene.agent(at_s, scene.turns(1, 3), request_of, tools=tools) if len(history) in (3, 7) else at_s
        )

    for at_s in scene.arrivals(gap_s=(25, 60)):
        scene.agent(at_s, scene.turns(2, 5), _with_tools(scene), meanwhile=delegate)


@app()
def retries(scene):
    """Some calls fail, and some answers are thrown away. The same request is then sent again."""
    request_of = _with_tools(scene)

    def first_try(history, at_s):
        if (chance := scene.random.random()) > 0.4:
            return at_s
        return scene.send(at_s, request_of(history), scene.reply() if chance < 0.2 else None).ended_s + 0.5

    for at_s in scene.arrivals():
        scene.agent(at_s, scene.turns(2, 7), request_of, meanwhile=first_try)


@app()
def shared_documents(scene):
    for at_s in scene.arrivals():
        document = scene.text(1200, 3000)
        for _ in range(scene.turns(2, 6)):
            messages = [scene.api.user(document, scene.text(8, 30))]
            scene.send(at_s, scene.api.request([scene.system], messages, tail="first"), scene.reply())
            at_s += scene.random.uniform(5, 150)


@app(apis=[CLAUDE])
def rare_questions(scene):
    """No lifetime reaches the next visitor, so a marker would only cost."""
    for at_s in scene.arrivals(_HOURS_APART_S, _VISITORS_A_DAY):
        scene.chat(
            at_s, 1, lambda history, _: scene.api.request([scene.system], history, marked=None, tail=None)
        )


@app(apis=[CLAUDE])
def rare_chats(scene):
    for at_s in scene.arrivals(_HOURS_APART_S, _VISITORS_A_DAY):
        scene.chat(at_s, scene.turns(2, 6), _plain(scene))


@app(apis=[CLAUDE])
def hour_is_right(scene):
    returning_users(scene, "1h")
