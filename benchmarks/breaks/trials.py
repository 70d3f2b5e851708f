"""Applies each edit to conversations, and compares cuemark's findings with those on the unedited calls."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from random import Random

import markers
from conversations import Conversation, loses_prefix
from edits import Edit, Scene, Unfit, need

import cuemark


@dataclass(frozen=True)
class Trial:
    edit: Edit
    conversation: Conversation
    at: int
    prompts: list  # as sent, after the edit
    findings: list  # the app's faults that the unedited conversation does not have

    @property
    def at_the_edit(self):
        return [found for found in self.findings if 0 <= found.call - self.at <= self.edit.grace_calls]

    @property
    def has_right_cause(self):
        """The right kind is there, and no break of another kind is."""
        causes, found = self.edit.causes, self.at_the_edit
        return any(f.kind in causes for f in found) and all(f.kind in causes for f in found if f.is_break)

    @property
    def passed(self):
        return self.has_right_cause if self.edit.causes else not self.findings


def as_sent(scene, has_markers=False):
    if not scene.adds_markers:
        return scene.prompts
    if not has_markers:
        for prompt in scene.prompts:
            markers.mark_as_usual(prompt)
    return markers.answer_as_claude(scene.prompts)


def written(prompts):
    return [(prompt.url, json.dumps(prompt.exchange().body)) for prompt in prompts]


def faults(prompts):
    calls = [prompt.exchange().call() for prompt in prompts]
    return [found for found in cuemark.PromptCache(calls).findings if found.app_fault]


class Bench:
    def __init__(self, conversations, seed):
        self.seed = seed
        self.by_api = defaultdict(list)
        self.unedited = {}  # for each conversation, its faults as (recorded call, kind)
        for conversation in conversations:
            self.by_api[conversation.api].append(conversation)
            prompts = as_sent(Scene(conversation, 1, None, []))
            self.unedited[id(conversation)] = {(prompts[f.call].origin, f.kind) for f in faults(prompts)}

    def trial(self, edit, conversation, at, random):
        scene = Scene(conversation, at, random, self.by_api[conversation.api])
        edit.apply(scene)
        prompts = as_sent(scene, edit.places_markers)
        if not edit.causes:
            need(written(prompts) != written(conversation.prompts))
        elif not edit.places_markers:
            need(loses_prefix(prompts[at], prompts[at - 1]))
        known = set().union(*(self.unedited[id(each)] for each in [conversation, *scene.joined]))
        new = [found for found in faults(prompts) if (prompts[found.call].origin, found.kind) not in known]
        if any(kind == "below-minimum" for _, kind in known):  # then it is as true of any other of its calls
            new = [found for found in new if found.kind != "below-minimum"]
        return Trial(edit, conversation, at, prompts, new)

    def trials(self, edit, api):
        """Each call that the edit fits, once, in a random order that no other edit or API affects."""
        random = Random(f"{self.seed} {edit.name} {api}")
        places = [(each, at) for each in self.by_api[api] for at in range(1, len(each.prompts))]
        random.shuffle(places)
        for conversation, at in places:
            try:
                yield self.trial(edit, conversation, at, random)
            except Unfit:
                continue

    def run(self, edits, samples):
        apis = sorted(self.by_api)
        return [trial for edit in edits for api in apis for trial in islice(self.trials(edit, api), samples)]
