"""What a project's Python files say, for the cases in which collecting tests cannot tell."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

_WORD = re.compile(r"\w+")
_DEFINED = re.compile(r"\bdef\s+(\w+)")
_QUOTED = re.compile(r"""(?<=["'/\\])([^"'/\\\n]{1,200}?)(?:\.json)?(?=["'])""")
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.Starred)


def _python_files(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
        yield from (Path(parent, name) for name in names if name.endswith(".py"))


class Module:
    def __init__(self, path: Path) -> None:
        self.text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @cached_property
    def _tree(self) -> ast.Module:
        with warnings.catch_warnings(action="ignore"):
            try:
                return ast.parse(self.text)
            except (SyntaxError, ValueError):
                return ast.Module([], [])

    @cached_property
    def _constants(self) -> dict[str, ast.expr]:
        """The names that are assigned once, at the top level, and not changed after."""
        changes: Counter[str] = Counter()
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                changes[node.id] += 1
            elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name):
                changes[node.value.id] += 1
        return {
            target.id: statement.value
            for statement in self._tree.body
            if isinstance(statement, ast.Assign)
            and isinstance(target := statement.targets[0], ast.Name)
            and changes[target.id] == 1
        }

    def _is_literal(self, node: ast.AST, seen: frozenset[str] = frozenset()) -> bool:
        if isinstance(node, ast.Name):
            value = None if node.id in seen else self._constants.get(node.id)
            return value is not None and self._is_literal(value, seen | {node.id})
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "pytest.param":
            parts = [*node.args, *(given.value for given in node.keywords if given.arg != "marks")]
        elif isinstance(node, _LITERALS):
            parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        else:
            return False
        return all(self._is_literal(part, seen) for part in parts)

    def fixes_parameters(self, function: str, parameters: Collection[str]) -> bool:
        """Whether decorators list all cases of `function`, such as `TestA.test_b`, in literals.

        Other cases may depend on the machine, the environment or a flag.
        """
        body, given = self._tree.body, set[str]()
        for name in function.split("."):
            kinds = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
            found = [node for node in body if isinstance(node, kinds) and node.name == name]
            if len(found) != 1:
                return False
            body = found[0].body
            for call in found[0].decorator_list:
                if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("parametrize"):
                    if not all(map(self._is_literal, [*call.args, *(word.value for word in call.keywords)])):
                        return False
                    given.update(_WORD.findall(ast.unparse(call.args[0])) if call.args else ())
        return given.issuperset(parameters)


class Project:
    """It reads files only when asked, which is only when some cassette seems to have no owner."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._modules: dict[Path, Module] = {}

    def module(self, path: Path) -> Module:
        if path not in self._modules:
            self._modules[path] = Module(path)
        return self._modules[path]

    @cached_property
    def files(self) -> list[Path]:
        return list(_python_files(self._root))

    @cached_property
    def quoted(self) -> dict[str, Path]:
        """Each string, or last step of a path in a string, without `.json`; and a file that has it."""
        return {name: path for path in self.files for name in _QUOTED.findall(self.module(path).text)}

    @cached_property
    def functions(self) -> set[str]:
        return {name for path in self.files for name in _DEFINED.findall(self.module(path).text)}
