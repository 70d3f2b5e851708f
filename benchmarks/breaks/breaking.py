"""The breaks. Each names its right cause; where it names two, its docstring says why."""

import json
import re
import uuid
from datetime import datetime, timedelta

from edits import QUESTIONS, edit, made_up_chat, need, rename_ids, tool_ids
from markers import mark_as_usual, mark_message, mark_system
from prompts import dicts_in

MEMORY = (
    "What you remember of this user: they live by the coast, prefer metric units and short answers, asked "
    "last week about ferry times and the price of a season ticket, and do not want to be offered upgrades."
)
OTHER_ROLE = (
    "You work at the billing desk. Settle disputes over invoices, quote the policy that applies, and pass "
    "any refund above two hundred euros to a supervisor. Never promise a payment by a given day."
)
CLOCKS = ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%a, %d %b %Y %H:%M:%S GMT", "%I:%M %p")
DATES = ("%Y-%m-%d", "%A, %B %d, %Y", "%d %B %Y", "%m/%d/%Y")
STRIPS_OLD_THINKING = re.compile(r"claude-(3|\w+-4([-.][015]\b|-20|$))")


def stamp(scene, slot_of, lines):
    """Every call has one of `lines`, at the start or the end of a text. It changes from the edit on."""
    line, first = next(lines), scene.random.random() < 0.5
    # At the end of a system prompt, it loses nothing unless the calls have a history in common.
    first = first or scene.previous.history[:1] != scene.edited.history[:1]
    for prompt in scene.prompts:
        line = next(lines) if prompt in scene.later else line
        slot = slot_of(prompt)
        slot.value = f"{line}\n{slot.value}" if first else f"{slot.value}\n{line}"


def stamp_system(scene, lines):
    scene.ensure_system()
    stamp(scene, lambda prompt: prompt.system_texts()[0], lines)


def times(scene, label, layouts, step):
    layout = scene.random.choice(layouts)
    now = datetime(2026, 1, 1) + timedelta(days=365 * scene.random.random())
    while True:
        now += step
        yield f"{label} {now.strftime(layout)}."


def first_text(prompt):
    return prompt.texts(prompt.history[0])[0]


def with_keys_reversed(value):
    if not isinstance(value, dict):
        return value
    return {key: with_keys_reversed(value[key]) for key in reversed(value)}


@edit("clock")
def clock_in_system(scene):
    stamp_system(scene, times(scene, "The time is", CLOCKS, timedelta(seconds=67.3)))


@edit("clock")
def date_in_system(scene):
    stamp_system(scene, times(scene, "Today is", DATES, timedelta(days=1)))


@edit("clock")
def clock_in_first_message(scene):
    stamp(scene, first_text, times(scene, "Sent at", CLOCKS, timedelta(seconds=67.3)))


@edit("random-id")
def uuid_in_system(scene):
    ids = (uuid.UUID(int=scene.random.getrandbits(128), version=4) for _ in range(1000))
    as_hex = scene.random.random() < 0.3
    stamp_system(scene, (f"Request: {value.hex if as_hex else value}" for value in ids))


@edit("system")
def counter_in_system(scene):
    line = scene.random.choice(["This is step {} of 50.", "Tokens used so far: {}.", "Open tasks: {}"])
    stamp_system(scene, map(line.format, range(scene.random.randint(1, 20), 1000)))


@edit("system")
def memory_added_to_system(scene):
    scene.ensure_system()
    for prompt in scene.later:
        prompt.system_texts()[-1].value += "\n\n" + MEMORY


@edit("system")
def system_added(scene):
    need(not scene.previous.system_texts())
    for prompt in scene.later:
        prompt.add_system(MEMORY)


def rewrite_system(scene, share_kept):
    scene.ensure_system()
    for prompt in scene.later:
        for slot in prompt.system_texts():
            words = slot.value.split(" ")
            slot.value = " ".join([*words[: int(len(words) * share_kept)], OTHER_ROLE])


@edit("system")
def system_mostly_rewritten(scene):
    need(scene.previous.tools)
    rewrite_system(scene, share_kept=0.35)


@edit("system", "hand-off")
def system_replaced(scene):
    """Without tools, the system prompt is all that tells one agent from another."""
    need(not scene.previous.tools)
    rewrite_system(scene, share_kept=0)


@edit("hand-off")
def hand_off(scene):
    need(scene.previous.tools)
    rewrite_system(scene, share_kept=0)
    for prompt in scene.later:
        tools = {"find_invoice": "Finds an invoice by its number.", "refund": "Pays an invoice back."}
        prompt.set_tools([prompt.tool(name, description) for name, description in tools.items()])


@edit("tools")
def tool_added(scene):
    place = scene.random.randint(0, len(scene.previous.tools))
    for prompt in scene.later:
        added = prompt.tool("search_archive", "Searches the archive.")
        prompt.set_tools([*prompt.tools[:place], added, *prompt.tools[place:]])


@edit("tools")
def tool_removed(scene):
    need(len(scene.previous.specs()) == len(scene.previous.tools) > 1)
    place = scene.random.randrange(len(scene.previous.tools))
    for prompt in scene.later:
        prompt.set_tools(prompt.tools[:place] + prompt.tools[place + 1 :])


@edit("tools")
def tools_left_out(scene):
    need(scene.previous.tools)
    for prompt in scene.later:
        prompt.set_tools([])


@edit("tools")
def tool_described_differently(scene):
    place = scene.random.randrange(len(need(scene.previous.specs())))
    for prompt in scene.later:
        spec = prompt.specs()[place]
        spec["description"] = (spec.get("description") or "") + " Prefer this to guessing."


@edit("tool-order")
def tools_reordered(scene):
    need(len(scene.previous.specs()) == len(scene.previous.tools) > 1)
    place = scene.random.randrange(1, len(scene.previous.tools))
    for prompt in scene.later:
        prompt.set_tools(prompt.tools[place:] + prompt.tools[:place])


@edit("parameter")
def model_changed(scene):
    for prompt in scene.later:
        prompt.set_model(prompt.model + "-fast")


def change_setting(scene, name):
    for prompt in scene.later:
        prompt.body |= need(prompt.settings().get(name))


@edit("parameter")
def effort_changed(scene):
    change_setting(scene, "effort")


@edit("parameter")
def output_format_changed(scene):
    change_setting(scene, "format")


@edit("parameter")
def tool_choice_changed(scene):
    need(scene.adds_markers and scene.previous.tools)
    change_setting(scene, "tool choice")


@edit("key-order")
def schema_keys_reordered(scene):
    for prompt in scene.later:
        for holder in list(dicts_in(prompt.specs())):
            if isinstance(holder.get("properties"), dict):
                holder["properties"] = dict(reversed(holder["properties"].items()))


@edit("key-order")
def argument_keys_reordered(scene):
    for prompt in scene.later:
        for slot in (slot for message in prompt.history for slot in prompt.arguments(message)):
            if not isinstance(slot.value, str):
                slot.value = with_keys_reversed(slot.value)
                continue
            parsed = json.loads(slot.value or "{}")
            for separators in [(",", ":"), (", ", ": ")]:
                if json.dumps(parsed, separators=separators) == slot.value:
                    slot.value = json.dumps(with_keys_reversed(parsed), separators=separators)
                    break


@edit("moved-text")
def reminder_moves(scene):
    reminder = "<reminder>Keep to the user's language, and cite the tool that you used.</reminder>"
    own_part = scene.random.random() < 0.5
    for prompt in [scene.previous, *scene.later]:
        last = prompt.history[-1]
        if own_part and last.get("role") == "user":
            prompt.add_text(last, reminder)
        else:
            need(prompt.texts(last) or prompt.results(last))[-1].value += "\n\n" + reminder


@edit("moved-text")
def reminder_message_moves(scene):
    for prompt in [scene.previous, *scene.later]:
        prompt.history.append(
            prompt.message("user", "Reminder: finish the open task before you start another.")
        )


@edit("sliding-window")
def window_keeps_task(scene):
    size = len(scene.previous.runs()) - 1
    need(size >= 2)
    for prompt in scene.later:
        runs = prompt.runs()
        prompt.set_runs([runs[0], *runs[-size:]])


@edit("sliding-window")
def window_drops_task(scene):
    """It keeps at least the last answer, or nothing would tie the call to those before."""
    size = max(2, len(scene.previous.runs()) - scene.random.randint(0, 1))
    for prompt in scene.later:
        runs = prompt.runs()[-size:]
        if not prompt.is_question(runs[0][0]) and not prompt.is_answer(runs[0][0]):
            del runs[0]  # results without their calls
        need(prompt.is_question(runs[0][0]) or not prompt.starts_with_user)
        prompt.set_runs(runs)


@edit("rewrite", "sliding-window")
def compaction_keeps_last_turns(scene):
    """The oldest turns are both dropped and rewritten, into a summary."""
    count = len(scene.previous.runs())
    need(count >= 3)
    start = scene.random.randrange(3, count + 1, 2)
    for prompt in scene.later:
        summary = prompt.message(
            "user", "Summary of the work so far: a question came, and a first look was taken."
        )
        prompt.set_runs([[summary], *prompt.runs()[start:]])


@edit("dropped")
def middle_round_dropped(scene):
    start = scene.random.choice(need(range(3, len(scene.previous.runs()), 2)))
    for prompt in scene.later:
        runs = prompt.runs()
        prompt.set_runs(runs[:start] + runs[start + 2 :])


@edit("dropped")
def later_question_dropped(scene):
    previous = scene.previous
    place = scene.pick_old(
        lambda message: previous.is_question(message) and message not in previous.runs()[0]
    )
    for prompt in scene.later:
        del prompt.history[place]


@edit("inserted")
def message_inserted(scene):
    place = scene.random.choice([0, *range(1, len(scene.previous.runs()), 2)])
    for prompt in scene.later:
        runs = prompt.runs()
        runs.insert(place, [prompt.message("user", "Retrieved note: the north office is shut for repairs.")])
        prompt.set_runs(runs)


@edit("reordered")
def rounds_swapped(scene):
    start = scene.random.choice(need(range(1, len(scene.previous.runs()) - 2, 2)))
    for prompt in scene.later:
        runs = prompt.runs()
        runs[start : start + 4] = runs[start + 2 : start + 4] + runs[start : start + 2]
        prompt.set_runs(runs)


@edit("reordered")
def parallel_results_swapped(scene):
    def result_count(run):
        return sum(len(scene.previous.results(message)) for message in run)

    place = scene.random.choice(
        need([n for n, run in enumerate(scene.previous.runs()) if result_count(run) > 1])
    )
    for prompt in scene.later:
        runs = prompt.runs()
        if len(runs[place]) > 1:
            runs[place].reverse()
        elif runs[place][0].get("role") == "user":
            prompt.parts(runs[place][0]).reverse()
        prompt.set_runs(runs)


def change_old_results(scene, change):
    for prompt in scene.later:
        for slot in (slot for message in scene.old(prompt) for slot in prompt.results(message)):
            slot.value = change(slot.value)


@edit("rewrite")
def results_cleared(scene):
    change_old_results(scene, lambda text: "[cleared]")


@edit("rewrite")
def results_truncated(scene):
    change_old_results(scene, lambda text: text[: len(text) // 2] + "..." if len(text) > 16 else text)


@edit("rewrite")
def first_message_edited_lightly(scene):
    layout = scene.random.choice(["Please: {}", "{} Be brief."])
    for prompt in scene.later:
        first_text(prompt).value = layout.format(first_text(prompt).value)


@edit("rewrite")
def first_message_edited_heavily(scene):
    for prompt in scene.later:
        words = first_text(prompt).value.split()
        first_text(prompt).value = f"{MEMORY} In short, they now ask about: {' '.join(words[::3])}"


@edit("rewrite")
def every_answer_changed(scene):
    for prompt in scene.later:
        for message in filter(prompt.is_answer, prompt.history):
            for slot in prompt.texts(message):
                slot.value = "Assistant: " + slot.value


def change_old_text(scene, change):
    place = scene.pick_old(scene.previous.texts)
    for prompt in scene.later:
        slot = prompt.texts(prompt.history[place])[0]
        slot.value = change(slot.value)


@edit("rewrite")
def white_space_in_message(scene):
    changes = [lambda text: text + "\n", lambda text: text.replace(" ", "  ", 1)]
    change_old_text(scene, scene.random.choice(changes))


@edit("rewrite")
def invisible_character(scene):
    space = scene.random.choice(["\N{NO-BREAK SPACE}", " \N{ZERO WIDTH SPACE}"])
    change_old_text(scene, lambda text: text.replace(" ", space, 1))


@edit("system")
def white_space_in_system(scene):
    for prompt in scene.later:
        need(prompt.system_texts())[0].value += "\n"


@edit("random-id")
def tool_ids_regenerated(scene):
    for prompt in scene.later:
        rename_ids(prompt, {old: scene.new_id(old) for old in tool_ids(prompt)})


@edit("reasoning")
def reasoning_dropped(scene):
    if STRIPS_OLD_THINKING.search(scene.edited.model):  # after a new question, the provider drops it anyway
        need(not any(map(scene.edited.is_question, scene.edited.history[1:])))
    for prompt in scene.later:
        for message in filter(prompt.is_answer, scene.old(prompt)):
            prompt.drop_reasoning(message)


@edit("tools")
def summary_asked_without_tools(scene):
    """One call leaves the tools out. The conversation then goes on as before."""
    need(scene.previous.tools)
    aside = scene.edited.copy()
    aside.set_tools([])
    aside.history.append(aside.message("user", "Summarise the work so far."))
    aside.say("A question came, and a first look was taken.")
    scene.prompts.insert(scene.at, aside)


@edit("system", "sliding-window")
def summary_moved_into_system(scene):
    """Both happen at once."""
    memory_added_to_system(scene)
    start = len(scene.previous.runs())
    for prompt in scene.later:
        opening = [prompt.message("user", "Go on.")] * prompt.starts_with_user
        prompt.set_runs([opening, *prompt.runs()[start:]])


@edit("clock", "sliding-window")
def clock_and_window(scene):
    """Both happen at once."""
    clock_in_system(scene)
    window_keeps_task(scene)


@edit("system", "rewrite")
def system_and_history_rewritten(scene):
    """Both happen at once."""
    system_mostly_rewritten(scene)
    first_message_edited_heavily(scene)


@edit("hand-off")
def hand_off_with_results_cleared(scene):
    need(any(map(scene.previous.results, scene.previous.history)))
    hand_off(scene)
    results_cleared(scene)


@edit("rewrite")
def every_message_rewritten(scene):
    for prompt in scene.later:
        for message in prompt.history:
            for slot in prompt.texts(message) + prompt.results(message):
                slot.value = f"<turn>{slot.value}</turn>"


@edit("rewrite")
def filler_words_stripped(scene):
    """A compressor that runs over the whole history, the newest messages too."""
    for prompt in scene.later:
        for message in prompt.history:
            for slot in prompt.texts(message) + prompt.results(message):
                slot.value = " ".join(word for word in slot.value.split(" ") if len(word) > 3) or slot.value


def as_one_off_calls(scene):
    """They have a system prompt and tools in common, and nothing else."""
    need(scene.at == 1)
    for prompt in scene.prompts:
        prompt.add_system(OTHER_ROLE)
    scene.prompts = [made_up_chat(scene, [question])[0] for question in QUESTIONS]
    scene.previous, scene.edited, scene.later = scene.prompts[0], scene.prompts[1], scene.prompts[1:]


@edit("clock")
def clock_in_one_off_calls(scene):
    as_one_off_calls(scene)
    clock_in_system(scene)


@edit("random-id")
def uuid_in_one_off_calls(scene):
    as_one_off_calls(scene)
    uuid_in_system(scene)


@edit("tool-order")
def tool_order_in_one_off_calls(scene):
    as_one_off_calls(scene)
    tools_reordered(scene)


def mark_until_the_edit(scene):
    need(scene.adds_markers)
    for prompt in scene.prompts[: scene.at]:
        mark_as_usual(prompt)


@edit("missing-marker", places_markers=True)
def markers_removed(scene):
    mark_until_the_edit(scene)


@edit("missing-marker", places_markers=True)
def message_marker_removed(scene):
    mark_until_the_edit(scene)
    for prompt in scene.later:
        mark_system(prompt)


@edit("missing-marker", places_markers=True, grace_calls=1)
def marker_frozen(scene):
    """The edited call fails to write, and the next is the first to pay for it."""
    need(len(scene.later) > 1)
    mark_until_the_edit(scene)
    for prompt in scene.later:
        mark_system(prompt)
        mark_message(prompt, scene.old_count - 1)


@edit("too-many-markers", places_markers=True)
def fifth_marker(scene):
    mark_until_the_edit(scene)
    prompt = scene.edited
    need(len(prompt.history) + bool(prompt.tools) >= 4)
    mark_system(prompt)
    if prompt.tools:
        prompt.mark(prompt.tools)
    for back in range(1, 5 - bool(prompt.tools)):
        mark_message(prompt, -back)


@edit("ttl-order", places_markers=True)
def lifetimes_in_wrong_order(scene):
    mark_until_the_edit(scene)
    mark_system(scene.edited)
    mark_message(scene.edited, -1, ttl="1h")
