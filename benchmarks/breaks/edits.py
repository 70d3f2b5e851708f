"""What an edit is, and the copy of a conversation that it works on."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from prompts import dicts_in

QUESTIONS = (
    "Which trains leave for the coast before eight?",
    "How do I descale a kettle without vinegar?",
    "My parcel is a week late. What can I do?",
    "Is a lease on a flat void if nobody signed it?",
)
ANSWERS = (
    "That depends on where you are, so tell me your town first.",
    "I cannot be sure from what you have told me.",
    "Yes.",
    "Let me start with what is known, and then come to what is not.",
)


class Unfit(Exception):
    """The conversation lacks what the edit needs."""


def need(value):
    if not value:
        raise Unfit
    return value


@dataclass(frozen=True)
class Edit:
    apply: Callable
    causes: tuple[str, ...]  # the kinds of finding that are right. A harmless edit has none
    places_markers: bool = False  # it is about markers, and puts all of them in place itself
    grace_calls: int = 0  # how many calls after the edited one the finding may come

    @property
    def name(self):
        return self.apply.__name__.replace("_", "-")


EDITS = []


def edit(*causes, **options):
    def register(apply):
        EDITS.append(Edit(apply, causes, **options))
        return apply

    return register


class Scene:
    """An edit starts at call `at`, and the later calls keep it."""

    def __init__(self, conversation, at, random, others):
        self.conversation, self.at, self.random, self.others = conversation, at, random, others
        self.prompts = [prompt.copy() for prompt in conversation.prompts]
        self.adds_markers = conversation.adds_markers
        self.previous, self.edited, self.later = self.prompts[at - 1], self.prompts[at], self.prompts[at:]
        self.old_count = len(self.previous.history)
        self.joined = []  # other recorded conversations whose calls were mixed in

    def old(self, prompt):
        """Its messages that were already sent before the edit."""
        return prompt.history[: self.old_count]

    def pick_old(self, fits):
        """The index of such a message."""
        return self.random.choice(
            need([n for n, message in enumerate(self.previous.history) if fits(message)])
        )

    def ensure_system(self):
        for prompt in self.prompts:
            if not prompt.system_texts():
                prompt.add_system("You are a careful assistant. Use the tools where they help, and be brief.")

    def new_id(self, old):
        """An id of the same form."""
        prefix = re.match(r"([a-z_]+_)?", old)[0]
        alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
        return prefix + "".join(self.random.choices(alphabet, k=max(9, len(old) - len(prefix))))


def made_up_chat(scene, questions):
    """Calls with the conversation's system prompt and tools, and a history of their own."""
    need(not scene.conversation.has_own_markers)
    history, prompts = [], []
    for question, answer in zip(questions, scene.random.sample(ANSWERS, len(questions)), strict=True):
        prompt = scene.prompts[0].copy()
        prompt.history = [*history, prompt.message("user", question)]
        prompt.say(answer)
        history = [*prompt.history, prompt.message(prompt.assistant_role, answer)]
        prompts.append(prompt.copy())
    return prompts


def tool_ids(prompt):
    """The ids that tie a tool call to its result, and so come twice."""
    holders = dicts_in(prompt.history)
    ids = [value for holder in holders for key in prompt.id_keys if isinstance(value := holder.get(key), str)]
    return sorted({value for value in ids if value and ids.count(value) > 1})


def rename_ids(prompt, names):
    for holder in dicts_in(prompt.history):
        for key in prompt.id_keys:
            if isinstance(holder.get(key), str):
                holder[key] = names.get(holder[key], holder[key])
