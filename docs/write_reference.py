"""Writes reference.md from the commands' options and the docstrings: python docs/write_reference.py"""

import annotationlib
import inspect
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

import radgloss
from radgloss.cli import app


def _usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + "..." * (parameter.nargs == -1)
    kind = parameter.type_descriptor.annotation
    literals = (each for each in (kind, *get_args(kind)) if get_origin(each) is Literal)
    choices = "\\|".join(choice for each in literals for choice in get_args(each))
    return f"{parameter.opts[0]} {choices}".strip()


def _about(parameter):
    has_default = parameter.default not in (None, False, "") and not parameter.required
    return f"{parameter.help or ''}{' Required.' * parameter.required}{f' Default: {parameter.default}.' * has_default}"


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        rows = "".join(f"| `{_usage(each)}` | {_about(each).strip()} |\n" for each in command.params)
        yield f"### radgloss {name}\n\n{command.help}\n" + f"\n| | |\n|---|---|\n{rows}" * bool(rows)


def _documented(name, thing):
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing, annotation_format=annotationlib.Format.STRING).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
        name += re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))
    return f"### {name.partition('(')[0]}\n\n```text\n{name}\n\n{inspect.getdoc(thing)}\n```\n"


def _python():
    for name in radgloss.__all__:
        yield _documented(f"radgloss.{name}", thing := getattr(radgloss, name))
        methods = inspect.getmembers(thing, lambda each: inspect.isfunction(each) or inspect.ismethod(each))
        for method, function in methods if inspect.isclass(thing) else ():
            if not method.startswith("_") and "Args:" in (function.__doc__ or ""):
                yield _documented(f"{name}.{method}", getattr(function, "__func__", function))


def reference():
    head = "# Reference\n\n`python docs/write_reference.py` writes this page from the code.\n"
    return "\n".join([head, "## Commands\n", *_commands(), "## Python\n", *_python()])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
