"""How often each matcher takes one prompt for another, on the pairs in prompt_pairs.toml.

python benchmarks/false_matches.py
"""

import tomllib
from pathlib import Path

from cuemark import EmbeddingMatcher, LexicalMatcher

PROMPTS = tomllib.loads(Path(__file__).with_name("prompt_pairs.toml").read_text())["prompts"]
KINDS = ("reworded", "number", "name", "negation", "other")
THRESHOLDS = (0.8, 0.9, 0.95)
MATCHERS = {"lexical": LexicalMatcher, "embedding": EmbeddingMatcher}


def scores(matcher, kind):
    for prompts in PROMPTS:
        matcher.index("recorded", [prompts["prompt"]])
        best = matcher.match([prompts[kind]], ["recorded"])
        yield best[1] if best else 0


def rows(name):
    for strict in (True, False):
        scored = [list(scores(MATCHERS[name](strict=strict), kind)) for kind in KINDS]
        for threshold in THRESHOLDS:
            rates = (f"{sum(score >= threshold for score in some) / len(some):.0%}" for some in scored)
            yield f"| {name}{'' if strict else ', `strict=False`'} | {threshold} | {' | '.join(rates)} |"


if __name__ == "__main__":
    print(f"The share of {len(PROMPTS)} pairs of each kind that match. Only the reworded ones should.\n")
    print(
        "| Matcher | Threshold | Reworded | Number | Name | Negation | Other word |",
        "|---" * 7 + "|",
        sep="\n",
    )
    for name in MATCHERS:
        print(*rows(name), sep="\n")
