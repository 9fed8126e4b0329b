"""The keys of a suite's YAML file that all task kinds share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from evalharness.common.errors import InputError
from evalharness.common.schema import STRING_AS_LIST, LabelMap, Schema
from evalharness.tasks.templates import Template, get_referenced_columns, get_template_fields

type Rules = dict[str, object]  # an error message, and a value that is truthy if the rule is satisfied
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
OneOrMoreStrings = Annotated[list[str], STRING_AS_LIST]
NonEmptyStrings = Annotated[OneOrMoreStrings, Field(min_length=1)]
TextTemplates = Annotated[list[Template], STRING_AS_LIST, Field(min_length=1, max_length=2)]

_PROMPT_VARIABLES = {"topic", "lettered_choices", "letter", "choice"}  # template fields that are not columns


class GensimFiles(Schema):
    """Data files that are installed with gensim."""

    layout: Literal["similarity_matrix", "labelled_lines", "word_pairs", "analogies"]
    files: list[str]
    encoding: str = "utf-8"
    background: str | None = None  # a file of unlabelled documents


class PromptTemplate(Schema):
    version: int = 1
    intro: Template = ""
    question: Template
    answers: list[str] = Field(default_factory=list)  # one answer per class, or a numeric scale for regression
    answer: Template = " {choice}"  # formatted for each choice
    no_answer: str = "unanswerable"
    shots: NonNegativeInt = 0
    shots_split: str | None = None  # a split whose first rows are the shots

    @property
    def field_names(self) -> list[str]:
        return [name for template in (self.intro, self.question, self.answer) for name in get_template_fields(template)]

    def get_rules(self) -> Rules:
        question_fields, answer_fields = get_template_fields(self.question), get_template_fields(self.answer)
        return {
            "the prompt's 'question' must name a column, as in {text}": set(question_fields) - {"topic"},
            "the prompt's 'answers' must all differ": len(set(self.answers)) == len(self.answers),
            "the prompt's 'answer' must have {choice}, or {letter} after {lettered_choices} in its 'question'": (
                "choice" in answer_fields or ("letter" in answer_fields and "lettered_choices" in question_fields)
            ),
        }


class SubmissionFormat(Schema):
    """The format of the file that a benchmark's evaluation server accepts."""

    file: Annotated[str, Field(pattern=r"^\w[\w-]*\.(tsv|jsonl)$")]
    labels: list[str | int] = Field(default_factory=list)  # the value written for each class; by default, its index
    range: tuple[float, float] | None = None  # the bounds to which predictions are clipped
    nest: tuple[str, str] | None = None  # the columns of a row's passage id and question id


class MetricModule(Schema):
    """A metric that the `evaluate` library loads."""

    source: str
    config: str | None = None
    key: str | None = None  # the key in the module's output; by default, the metric's name
    arguments: dict[str, Any] = Field(default_factory=dict)
    scale: Annotated[float, Field(gt=0)] = 1  # the value that is displayed as 100
    direction: Literal["maximize", "minimize", "none"] = "maximize"
    trust_remote_code: bool = False


class TaskSpec(Schema):
    """The keys of every task. A task kind's subclass adds keys as pydantic fields, and may change the defaults.

    A kind that reads no label column declares `label: str | None = None`. `texts`, `metrics`, `breakdowns` and
    `protocols` accept one string in place of a list, also if a subclass declares them as `list[str]`.
    """

    name: str  # "suite/task"
    kind: str
    version: int = 1
    description: str = ""
    group: Name | None = None  # the tasks of a group count once in the suite's average
    diagnostic: bool = False  # excluded from the average
    by_name_only: bool = False  # not run with the rest of its suite

    dataset: str | None = None
    config: str | None = None
    train_dataset: str | None = None  # a training file, if `dataset` is a file
    encoding: str | None = None
    sheet: str | None = None  # the xlsx sheet name; by default, the only visible sheet with data
    as_published: bool = False  # slices follow the row order, and duplicates of scored rows stay in the training data
    inferred: bool = False  # the task was inferred from the data's columns, so labels are parsed leniently
    gensim: GensimFiles | None = None
    split: str = "validation"
    train_split: str | None = None
    train_config: str | None = None
    train_task: Name | None = None  # the task of the same suite that supplies the training data and the shots
    split_names: dict[str, str] = Field(default_factory=dict)
    column_names: dict[str, str] = Field(default_factory=dict)  # the dataset's names, where they differ
    sizes: dict[str, PositiveInt] = Field(default_factory=dict)

    texts: TextTemplates
    single_words: bool = False
    label: str = "label"
    label_map: LabelMap = Field(default_factory=dict)  # renames labels; an empty name drops the row
    id: str | None = None
    unit: Template | None = None
    unit_rows: PositiveInt = 1  # the number of consecutive rows in a unit
    slice_by: Literal["unit", "row"] = "unit"  # with "row", a small scored slice covers more units
    pooled_texts: bool = False

    metrics: NonEmptyStrings
    breakdowns: OneOrMoreStrings = Field(default_factory=list)  # reported, but not in the score
    evaluate: dict[str, MetricModule] = Field(default_factory=dict)
    protocols: NonEmptyStrings = Field(default=["probe", "head", "finetune"])
    prompt: PromptTemplate | None = None
    submission: SubmissionFormat | None = None

    @field_validator("texts", "metrics", "breakdowns", "protocols", mode="before")
    @classmethod
    def _wrap_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value  # also if a subclass declares the field as `list[str]`

    @model_validator(mode="after")
    def _validate_rules(self) -> Self:
        for message, is_satisfied in self.get_rules().items():
            if not is_satisfied:
                raise ValueError(message)
        return self

    def get_rules(self) -> Rules:
        """Return the constraints between keys. A subclass adds to them.

        Returns:
            For each constraint, its error message and a value that is truthy if it is satisfied.
        """
        splits = {"train", "validation", "test", self.split, self.training_split, *self.split_names}
        input_columns = [name for text in self.texts for name in get_referenced_columns(text)]
        input_columns += self.prompt.field_names if self.prompt else []
        submission_labels = self.submission.labels if self.submission else []
        return {
            "'dataset' must name a Hub dataset or a directory": sum(key is not None for key in self.data_keys) == 1,
            "'texts', 'metrics' and 'protocols' must not be empty": self.texts and self.metrics and self.protocols,
            "'pooled_texts' requires pairs of texts, and replaces 'unit'": (
                not self.pooled_texts or (len(self.texts) == 2 and not self.unit)
            ),
            "'unit_rows' replaces 'unit'": self.unit_rows == 1 or not (self.unit or self.pooled_texts),
            "the prompt protocol requires a 'prompt'": "prompt" not in self.protocols or self.prompt,
            f"label leakage: the column '{self.label}' is in a text or a prompt": self.label not in input_columns,
            "the submission's 'labels' must have one item per class": len(submission_labels)
            in (0, len(self.class_names)),
            **{f"'sizes' has the split '{name}', which the task does not use": name in splits for name in self.sizes},
            **(self.prompt.get_rules() if self.prompt else {}),
        }

    @property
    def data_keys(self) -> list[object]:
        """The values of the keys that can supply the data. Exactly one must be set."""
        return [self.dataset, self.gensim]

    @property
    def class_names(self) -> list[str]:
        """The name of each class index among the labels and predictions, if they are classes."""
        return []

    @property
    def kind_columns(self) -> list[str | None]:
        """The columns that the task kind reads, besides texts, units, ids and prompt fields."""
        return [self.label]

    @property
    def field_columns(self) -> list[str]:
        names = [name for name in (self.prompt.field_names if self.prompt else ()) if name not in _PROMPT_VARIABLES]
        return list(dict.fromkeys([*names, *((self.submission and self.submission.nest) or ())]))

    @property
    def columns(self) -> list[str]:
        templates = filter(None, [*self.texts, self.unit])
        text_columns = [name for template in templates for name in get_referenced_columns(template)]
        return list(dict.fromkeys(filter(None, [*text_columns, *self.kind_columns, self.id, *self.field_columns])))

    @property
    def kind_values(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=TaskSpec.model_fields.keys() - {"kind"})

    @property
    def example_signature(self) -> tuple[object, ...]:
        # A task and its `train_task` must have equal signatures.
        return self.kind, self.class_names, len(self.texts), self.field_columns

    @property
    def training_config(self) -> str | None:
        return self.train_config or self.config

    @property
    def suite(self) -> str:
        return self.name.partition("/")[0]

    @property
    def group_name(self) -> str:
        return f"{self.suite}/{self.group}" if self.group else self.name

    @property
    def training_split(self) -> str:
        return self.train_split or self.split

    def enable_training(self) -> Self:
        # Only a task with a protocol that trains reads the split "train" by default.
        return self if self.train_split else self.model_copy(update={"train_split": "train"})

    def resolve_paths(self, resolve_path: Callable[[str], str]) -> Self:
        # Paths in a suite file are relative to its directory.
        paths = {name: resolve_path(path) for name in ("dataset", "train_dataset") if (path := getattr(self, name))}
        if is_file_path(paths.get("dataset", "")):
            paths |= {"split": "test", "train_split": "train" if self.train_dataset else "test"}
        elif self.train_dataset or self.encoding or self.sheet:
            raise InputError(f"{self.name}: 'train_dataset', 'encoding' and 'sheet' require a 'dataset' that is a file")
        modules = {
            name: module.model_copy(update={"source": resolve_path(module.source)})
            for name, module in self.evaluate.items()
        }
        return self.model_copy(update=paths | {"evaluate": modules})

    def get_split_key(self, config: str | None, split: str) -> tuple[str | None, ...]:
        # Aliases of one split have equal keys.
        if self.train_dataset:
            return (str(Path(self.train_dataset if split == "train" else str(self.dataset)).resolve()),)
        return self.dataset, config, self.split_names.get(split, split)


class SuiteFile(Schema):
    name: Name
    title: str | None = None
    description: str = ""
    average: Literal["tasks", "rows"] = "tasks"
    defaults: dict[str, Any] = Field(default_factory=dict)
    tasks: Annotated[dict[Name, dict[str, Any] | None], Field(min_length=1)]


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    tasks: list[TaskSpec]
    description: str = ""
    average: str = "tasks"

    def get_training_task(self, task: TaskSpec) -> TaskSpec:
        """Return the task that supplies the training data and the tuning metrics of `task`."""
        name = f"{self.name}/{task.train_task}"
        return next(other for other in self.tasks if other.name == name) if task.train_task else task


def is_file_path(dataset: str) -> bool:
    path = Path(dataset)
    return path.is_absolute() and not path.is_dir() and bool(path.suffix or path.exists())
