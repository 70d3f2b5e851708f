"""The project's own rules: the docs show only what runs."""

import ast
import re
from collections import Counter
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks" / "README.md"])


def squeezed(text):
    return "\n".join(line.strip() for line in dedent(text).strip().splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_shows_only_code_that_runs_and_links_only_to_what_exists(page):
    text = page.read_text("utf-8")
    sources = [path for path in (ROOT / "examples").rglob("*.py") if "node_modules" not in path.parts]
    examples = [squeezed(path.read_text("utf-8")) for path in sources]
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        assert any(squeezed(block) in example for example in examples), block
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


SOURCE = ROOT / "src" / "cuemark"


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py"))
    classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    names = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in names.items() if count > 1] == []
