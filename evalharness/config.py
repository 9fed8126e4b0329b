"""The options of a run. The CLI's flags, the keys of a run file and `run`'s validation derive from `RunOptions`.

The CLI imports this module for `--help`, so it imports no third-party library at the top level.
"""

from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

# A baseline stores the "work" options. `check` also accepts "runtime" options. Only `run` accepts "run" options.
type Scope = Literal["work", "runtime", "run"]


def define_option(scope: Scope, metavar: str | None, description: str, default: Any = None, **constraints: int) -> Any:
    metadata = {"scope": scope, "metavar": metavar, "help": description, "constraints": constraints}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class RunOptions:
    protocol: str | None = define_option(
        "work", "P", "probe, similarity, prompt, head or finetune. [default: the task's first supported]"
    )
    shots: int | None = define_option("work", "K", "Few-shot examples in a prompt. [default: the task's]", ge=0)
    split: str | None = define_option("work", "S", "The split to score. [default: the task's]")
    limit: int | None = define_option("work", "N", "Score a seeded slice of about N rows per task.", gt=0)
    train_limit: int | None = define_option("work", "N", "Train on a seeded slice of about N rows.", gt=0)
    seed: int = define_option("work", "S", "Seeds slices, folds and shots. [default: 0]", 0, ge=0, lt=2**31)
    seeds: int = define_option(
        "run", "N", "Train N times, and report the mean and standard deviation.", 1, ge=1, le=100
    )
    save_models: bool = define_option("run", None, "Save fine-tuned models with their results.", False)
    shortcuts: bool = define_option("run", None, "Also probe each pair's second text alone.", False)
    contamination: Path | None = define_option(
        "run", "CORPUS", "Also score the rows that share no 13-gram with CORPUS."
    )
    out: Path = define_option("run", "DIR", "The output directory. [default: results]", Path("results"))
    data_dir: Path | None = define_option(
        "runtime", "DIR", "<org>/<name> datasets to use instead of the Hub. [env: EVALHARNESS_DATA]"
    )
    device: str | None = define_option("runtime", "D", "cpu, cuda:1, mps..., or auto for all GPUs. [default: detected]")
    dtype: str | None = define_option(
        "runtime", "T", "float32, float16 or bfloat16. [default: the checkpoint's on a CUDA GPU, else float32]"
    )
    batch_size: int | None = define_option("runtime", "N", "The maximum number of texts in a batch.", gt=0)


def get_option_names(*scopes: Scope) -> list[str]:
    return [option.name for option in fields(RunOptions) if option.metadata["scope"] in scopes]


@cache
def build_schema(base: type, *scopes: Scope) -> Any:
    """Return a subclass of the pydantic model `base` that also has the options of `scopes`."""
    from pydantic import Field, create_model

    definitions: dict[str, Any] = {
        option.name: (option.type, Field(option.default, **option.metadata["constraints"]))
        for option in fields(RunOptions)
        if option.metadata["scope"] in scopes
    }
    return create_model("Options", __base__=base, **definitions)
