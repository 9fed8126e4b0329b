"""Format strings whose fields are column names."""

from contextlib import suppress
from string import Formatter
from typing import Annotated

from pydantic import AfterValidator


def get_template_fields(template: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(template) if name is not None]


def get_referenced_columns(text: str) -> list[str]:
    """Return the columns that `text` references, which is a template or a column name."""
    return get_template_fields(text) or [text]


def _validate_template(template: str) -> str:
    with suppress(ValueError):
        fields = (part[1:] for part in Formatter().parse(template))
        if all(name is None or (name.isidentifier() and not (spec or conversion)) for name, spec, conversion in fields):
            return template
    raise ValueError("should have only a column's name between braces; write {{ for a brace")


Template = Annotated[str, AfterValidator(_validate_template)]
