"""Generate docs/api.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import evalharness
import evalharness.plugins

REFERENCE_PATH = Path(__file__).parent.parent / "docs" / "api.md"
_INTRODUCTION = "Generated from the docstrings by `make api-reference`. Names that are not listed here are private."


def iterate_public_objects(module) -> Iterator[tuple[str, object]]:
    """Yield the public names of `module`, each class followed by the methods that have a docstring."""
    for name in sorted((name for name in dir(module) if not name.startswith("_")), key=str.lower):
        yield name, (value := getattr(module, name))
        for member_name, member in vars(value).items() if inspect.isclass(value) else ():
            is_method = inspect.isfunction(member) or isinstance(member, classmethod)
            if is_method and not member_name.startswith("_") and member.__doc__:
                yield f"{name}.{member_name}", getattr(value, member_name)


def get_parameters(function) -> list[inspect.Parameter]:
    return [parameter for name, parameter in inspect.signature(function).parameters.items() if name != "self"]


def render_docstring(value) -> str:
    text, _, example = (inspect.getdoc(value) or "").partition("\n\nExample:\n")
    if inspect.isclass(value):
        properties = [(name, member) for name, member in vars(value).items() if isinstance(member, property)]
        lines = [f"\n    {name}: {inspect.getdoc(member)}" for name, member in properties if member.__doc__]
        text += "\n\nProperties:" * bool(lines) + "".join(lines)
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"(?m)^(Returns|Yields):\n {4}", r"**\1:** ", text)
    text = re.sub(r"(?m)^(Args|Raises|Attributes|Properties):$", r"**\1:**\n", text)
    text = re.sub(r"(?m)^ {4}", "", re.sub(r"(?m)^ {4}([*\w]+): ", r"- `\1`: ", text))
    return text + f"\n\n**Example:**\n\n```python\n{textwrap.dedent(example)}\n```" * bool(example)


def render_reference() -> str:
    paragraphs = ["# API reference", _INTRODUCTION]
    for title, module in (("Evaluation", evalharness), ("Plug-ins", evalharness.plugins)):
        paragraphs += [f"## {title}", f"Import these from `{module.__name__}`."]
        for name, value in iterate_public_objects(module):
            paragraphs.append(f"{'####' if '.' in name else '###'} {name}")
            if not inspect.isclass(value):
                parameters = [parameter.replace(annotation=parameter.empty) for parameter in get_parameters(value)]
                paragraphs.append(f"`{name}{inspect.Signature(parameters)}`")
            paragraphs.append(render_docstring(value))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), "utf-8")
