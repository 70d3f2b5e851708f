"""The `cuemark` command.

Each subcommand is a module with `configure(parser)` and `run(arguments) -> int`, imported only
when it is the one asked for.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from cuemark import __version__
from cuemark.errors import CassetteError, OptionError
from cuemark.wire.text import printable

OK = 0
FOUND = 1  # findings, secrets or differences
TROUBLE = 2  # a bad file, option or argument

_COMMANDS = {
    "show": ("show", "print the conversations in cassettes and logs"),
    "diff": ("diff", "say what changed in prompts, answers, tokens and cost"),
    "check": ("check", "find what the prompt cache costs, cause by cause, and leaked secrets"),
    "migrate": ("migrate.command", "move a suite from vcrpy by running it"),
    "import": ("import_", "convert vcrpy, cassetter and HAR files, or a log's conversation, to cassettes"),
    "export": ("export", "convert cuemark cassettes to vcrpy's format"),
    "report": ("report", "write an HTML report of cassettes"),
    "serve": ("serve", "record and replay over HTTP, for other processes"),
}


def complain(message: str) -> None:
    print(f"cuemark: {printable(message)}", file=sys.stderr)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead of text")


def print_json(document: object) -> None:
    import json

    print(json.dumps(document, indent=2))  # in ASCII, so that nothing in it can steer a terminal


def _parser(asked: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cuemark", description="Work with recorded LLM calls.")
    parser.add_argument(
        "--version", action="version", version=f"cuemark {__version__}", help="print the version and exit"
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (home, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == asked:
            module = import_module(f"cuemark.cli.{home}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours, and its last collections would only search what was imported
        atexit.register(gc.freeze)
    argv = sys.argv[1:] if argv is None else list(argv)
    arguments = _parser(next(iter(argv), None)).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack what a model wrote
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except (CassetteError, OptionError) as error:
        complain(str(error))
        return TROUBLE
    except BrokenPipeError:  # as under `| head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        complain(str(error))
        return TROUBLE
    except KeyboardInterrupt:
        return 130
    return status
