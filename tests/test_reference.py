"""api.md and commands.md in docs/reference name all that is public, as the code has it, and nothing else."""

import argparse
import ast
import dataclasses
import inspect
import json
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import cuemark
from cuemark import cli, faults, plugin, strategies
from cuemark.matching.config.options import Options

DOCS = Path(__file__).parents[1] / "docs" / "reference"
PROTOCOLS = (cuemark.Cache, cuemark.StreamCache, cuemark.SemanticMatcher)
# Users get these from cuemark, so their constructors are not public.
NOT_BUILT = (
    cuemark.Call,
    cuemark.Cassette,
    cuemark.Cause,
    cuemark.Finding,
    cuemark.Recording,
    faults.Fault,
    *PROTOCOLS,
)
# Settings that only cuemark itself gives.
INTERNAL = {
    "options": "vcr_hooks",
    "variables": """CUEMARK_MIGRATE_NOTES CUEMARK_OFFLINE_PROJECT CUEMARK_OFFLINE_PROXY CUEMARK_OFFLINE_SINCE
        CUEMARK_OFFLINE_LOG CUEMARK_ON_VCRPY CUEMARK_PARENT CUEMARK_REPORT""",
}


class Text(str):
    """A string that a signature shows without quotes."""

    __repr__ = str.__str__


def public(owner, names):
    return [name for name in names if name[0] != "_" and name not in INTERNAL.get(owner, "").split()]


def literal(value):
    if isinstance(value, str):
        return Text(json.dumps(value))
    return Text("...") if callable(value) or repr(value) == "<factory>" else value


def signature(function):
    found = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=Text(each.annotation) if each.annotation is not each.empty else each.empty,
            default=literal(each.default) if each.default is not each.empty else each.empty,
        )
        for each in found.parameters.values()
        if each.name != "self"
    ]
    returns = found.empty if found.return_annotation in ("None", None) else Text(found.return_annotation)
    return str(found.replace(parameters=parameters, return_annotation=returns))


def members(cls):
    """The text that follows each member's name. Only our own base classes count."""
    found = {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("cuemark.")]):
        for name, kind in re.findall(r"\bself\.(\w+)(: [^=\n]+?)? = ", inspect.getsource(base)):
            found.setdefault(name, kind)
        for name, value in vars(base).items():
            if isinstance(value, property | cached_property):
                getter = value.fget if isinstance(value, property) else value.func
                found[name] = f": {inspect.signature(getter).return_annotation}"
            elif isinstance(value, classmethod):
                found[name] = signature(getattr(cls, name))
            elif name[0] != "_":
                found[name] = signature(value) if inspect.isfunction(value) else ""
        found |= {name: f": {kind}" for name, kind in inspect.get_annotations(base).items()}
    return found


def is_told_elsewhere(cls, name):
    """Whether it is an argument of the constructor, or a protocol's method with the same parameters."""
    if cls in PROTOCOLS:
        return False
    if cls not in NOT_BUILT and dataclasses.is_dataclass(cls) and name in cls.__dataclass_fields__:
        return True
    return any(
        list(inspect.signature(getattr(cls, name)).parameters)
        == list(inspect.signature(getattr(protocol, name)).parameters)
        for protocol in PROTOCOLS
        if name in vars(protocol) and inspect.isfunction(getattr(cls, name, None))
    )


def python_names():
    for module, prefix in ((cuemark, ""), (faults, "faults."), (strategies, "strategies.")):
        for name in module.__all__:
            value = getattr(module, name)
            is_bare = value in NOT_BUILT or (inspect.isclass(value) and issubclass(value, BaseException))
            yield prefix + name + ("" if is_bare else signature(value))
            if inspect.isclass(value) and value is not faults.Fault:
                found = members(value)
                for member in found:
                    if member[0] != "_" and not is_told_elsewhere(value, member):
                        yield f"{name}.{member}{found[member]}"


def pytest_names():
    for node in ast.walk(ast.parse(inspect.getsource(plugin))):
        match node:
            case ast.FunctionDef(decorator_list=[first]) if "pytest.fixture" in ast.unparse(first):
                yield node.name
            case ast.Call(args=[ast.Constant("markers"), ast.Constant(line)]):
                yield f"@pytest.mark.{line.partition(':')[0]}"
    flags = []
    group = SimpleNamespace(addoption=lambda flag, metavar="", **_: flags.append(f"{flag} {metavar}".strip()))
    plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    yield from flags


def settings():
    for name in public("options", Options.__dataclass_fields__):
        default = Options.__dataclass_fields__[name].default
        yield f"{name} = {literal(default)}" if isinstance(default, str | int) else name
    for path in Path(cuemark.__file__).parent.rglob("*.py"):
        yield from public("variables", re.findall(r'"(CUEMARK_\w*[A-Z])"', path.read_text("utf-8")))


def entries(text):
    """The code with which each list item or table row starts."""
    starts = re.findall(r"^[-|] ((?:`[^`]+`,?\s*)+)[:|]", text, re.M)
    return {entry for start in starts for entry in re.findall(r"`([^`]+)`", start)}


def assert_same(listed, real, page):
    lines = [f"Add to {page}:\n- `{entry}`: " for entry in sorted(real - listed)]
    lines += [f"Remove from {page}:\n- `{entry}`" for entry in sorted(listed - real)]
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


def test_the_reference_has_each_public_name_with_its_signature():
    listed = entries((DOCS / "api.md").read_text("utf-8"))
    assert_same(listed, {*python_names(), *pytest_names(), *settings()}, "docs/reference/api.md")


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_each_command_has_a_section_with_its_flags(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"cuemark.cli.{cli._COMMANDS[command][0]}").configure(parser)
    sections = (DOCS / "commands.md").read_text("utf-8").split("\n## ")
    [section] = [text for text in sections if text.partition("\n")[0] == command]
    listed = {entry.split()[0] for entry in entries(section) if entry.startswith("-")}
    real = {flag for action in parser._actions for flag in action.option_strings}
    assert_same(listed, real, f"the section {command} of docs/reference/commands.md")
