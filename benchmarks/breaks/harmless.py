"""Edits that cost no cached token, and other traffic that is no part of the conversation."""

from dataclasses import replace

import markers
from conversations import FOLLOW_UP
from edits import ANSWERS, QUESTIONS, edit, made_up_chat, need, rename_ids, tool_ids
from markers import mark_as_usual, mark_message, mark_system


def set_option(scene, name, value):
    for prompt in scene.later:
        prompt.set_option(name, value)


@edit()
def temperature(scene):
    set_option(scene, "temperature", 0.37)


@edit()
def max_tokens(scene):
    set_option(scene, "max_tokens", 7777)


@edit()
def metadata(scene):
    for number, prompt in enumerate(scene.later):
        prompt.set_option("metadata", {"user_id": scene.new_id(f"trace_{number:016}")})


@edit()
def stream(scene):
    """The answer stays as recorded."""
    pairs = [(":streamGenerateContent", ":generateContent"), ("/converse-stream", "/converse")]
    for prompt in scene.later:
        if "model" in prompt.body:
            prompt.body["stream"] = not prompt.body.get("stream")
        for streamed, whole in pairs:
            old, new = (streamed, whole) if streamed in prompt.url else (whole, streamed)
            prompt.url = prompt.url.replace(old, new)


@edit()
def envelope_key_order(scene):
    for prompt in scene.later:
        prompt.body = dict(reversed(prompt.body.items()))
        prompt.history = [dict(reversed(message.items())) for message in prompt.history]


@edit()
def null_fields(scene):
    for prompt in scene.later:
        prompt.body.setdefault("stop", None)
        for message in prompt.history:
            message.setdefault("name", None)


@edit()
def string_or_one_part(scene):
    need(scene.edited.takes_strings)
    for prompt in scene.later:
        for message in filter(prompt.is_question, prompt.history):
            text = prompt.texts(message)[0].value
            if message["content"] == text:
                message["content"] = [prompt.part(text)]
            elif message["content"] == [prompt.part(text)]:
                message["content"] = text


@edit()
def newest_message_shortened(scene):
    """It is shortened before it is first sent, and stays so."""
    place = len(scene.edited.history) - 1
    for prompt in scene.later:
        message = prompt.history[place]
        slot = need(prompt.results(message) or prompt.texts(message))[0]
        slot.value = slot.value[: len(slot.value) // 2] + "..."


@edit(places_markers=True)
def marker_moves_on(scene):
    """It starts from the recording without markers, so that any finding about them is new."""
    need(not scene.adds_markers and not scene.conversation.has_own_markers)
    need(markers.can_be_added(scene.prompts))
    scene.prompts, scene.adds_markers = list(map(markers.with_manual, scene.prompts)), True
    for prompt in scene.prompts:
        mark_as_usual(prompt)


@edit(places_markers=True)
def previous_marker_kept(scene):
    need(scene.adds_markers)
    for prompt in scene.prompts:
        mark_as_usual(prompt)
    for earlier, prompt in zip(scene.prompts[scene.at - 1 :], scene.later, strict=False):
        mark_message(prompt, len(earlier.history) - 1)


@edit(places_markers=True)
def lifetimes_in_right_order(scene):
    need(scene.adds_markers)
    for prompt in scene.prompts:
        mark_system(prompt, ttl="1h")
        mark_message(prompt, -1)


@edit(places_markers=True)
def text_after_last_marker(scene):
    need(scene.adds_markers)
    for number, prompt in enumerate(scene.prompts):
        mark_as_usual(prompt)
        if number >= scene.at - 1:
            prompt.add_text(
                prompt.history[-1], f"The time is 14:{10 + number}:07. {9 - number} steps are left."
            )


@edit()
def retry(scene):
    failed = scene.edited.copy()
    failed.source = failed.source.answered({"error": {"message": "Try again later."}}, 503)
    scene.prompts.insert(scene.at, failed)


@edit()
def regenerated_answer(scene):
    rejected = scene.random.choice([scene.previous, scene.edited])
    first_try = rejected.copy()
    first_try.say(scene.random.choice(ANSWERS))
    scene.prompts.insert(scene.prompts.index(rejected), first_try)


@edit()
def last_question_edited(scene):
    first_try = scene.edited.copy()
    need(first_try.is_question(first_try.history[-1]))
    slot = first_try.texts(first_try.history[-1])[-1]
    slot.value = scene.random.choice([slot.value + " Be brief.", scene.random.choice(QUESTIONS)])
    first_try.say(scene.random.choice(ANSWERS))
    scene.prompts.insert(scene.at, first_try)


@edit()
def conversation_run_twice(scene):
    scene.prompts += [prompt.copy() for prompt in scene.prompts]


def interleave(scene, others):
    """Both keep their own order."""
    turns = [scene.prompts] * len(scene.prompts) + [others] * len(others)
    scene.random.shuffle(turns)
    scene.prompts = [queue.pop(0) for queue in turns]


@edit()
def unrelated_conversation(scene):
    def content(conversation):
        last = conversation.prompts[-1]
        slots = [slot for message in last.history for slot in last.texts(message)] + last.system_texts()
        return {slot.value for slot in slots} - {FOLLOW_UP} | {spec["name"] for spec in last.specs()}

    need(not scene.adds_markers)
    other = scene.random.choice(scene.others)
    need(not content(scene.conversation) & content(other))
    scene.joined.append(other)
    interleave(scene, [prompt.copy() for prompt in other.prompts])


@edit()
def sub_agent(scene):
    need(not scene.adds_markers)
    scene.ensure_system()
    prompts = made_up_chat(scene, scene.random.sample(QUESTIONS, 2))
    for prompt in prompts:
        prompt.set_tools([prompt.tool("read_page", "Reads a web page.")])
        for slot in prompt.system_texts():
            slot.value = "You research one narrow question for another agent, and report in three lines."
    scene.prompts[scene.at : scene.at] = prompts


@edit()
def second_user(scene):
    interleave(scene, made_up_chat(scene, scene.random.sample(QUESTIONS, 3)))


@edit()
def second_user_same_question(scene):
    first = scene.prompts[0]
    need(len(first.history) == len(first.parts(first.history[0])) == 1)
    question = first.texts(first.history[0])[0].value
    interleave(scene, made_up_chat(scene, [question, *scene.random.sample(QUESTIONS, 2)]))


@edit()
def second_user_same_tool_calls(scene):
    """The model does the same for both, under other ids, and the tools give other results."""
    need(len(scene.prompts[0].runs()) == 1 and any(map(scene.edited.results, scene.edited.history)))
    # A binary stream has checksums, so its ids cannot be replaced.
    need(all("amazon" not in prompt.source.content_type for prompt in scene.prompts))
    names = {old: scene.new_id(old) for old in tool_ids(scene.prompts[-1])}
    need(all(len(old) > 6 for old in names))
    others = [prompt.copy() for prompt in scene.prompts]
    for prompt in others:
        rename_ids(prompt, names)
        for old, new in names.items():
            chunks = [chunk.replace(old, new) for chunk in prompt.source.answer]
            prompt.source = replace(prompt.source, answer=chunks)
        for slot in (slot for message in prompt.history for slot in prompt.results(message)):
            slot.value += " (second account)"
    interleave(scene, others)


@edit()
def one_off_calls(scene):
    scene.ensure_system()
    interleave(scene, [made_up_chat(scene, [question])[0] for question in QUESTIONS])


@edit()
def one_off_calls_from_a_template(scene):
    scene.ensure_system()
    template = "Ticket {} came in at 09:{}:00. Say which desk should take it.\n\n{}"
    questions = [template.format(4100 + n, 10 + n, question) for n, question in enumerate(QUESTIONS)]
    interleave(scene, [made_up_chat(scene, [question])[0] for question in questions])
