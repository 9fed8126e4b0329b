"""Comparisons as Markdown."""

from collections.abc import Sequence

from evalharness.reports.averages import EXCLUSION_NOTE
from evalharness.reports.cells import Cell, format_difference, format_legend, get_short_name, qualify_label
from evalharness.reports.comparison import Comparison, ScoreDifference
from evalharness.reports.footnotes import join_by_key
from evalharness.reports.markdown import escape_markdown, render_list, render_table
from evalharness.reports.prediction_diffs import render_prediction_diffs

_INTRODUCTION = (
    "Scores are times 100{}. A difference is the first model's score minus the second's, with a paired 95% interval. "
    "Tasks' p-values are corrected for the number of tasks, and a model is named better where p is below 0.05."
)


def render_comparisons(comparisons: Sequence[Comparison], max_examples: int = 3) -> str:
    """Render `comparisons`, with up to `max_examples` examples per task and model."""
    first_model, second_model = comparisons[0].models
    has_other_scale = any(task.display_scale != 100 for comparison in comparisons for task in comparison.tasks)
    blocks = [f"# {escape_markdown(first_model)} against {escape_markdown(second_model)}"]
    blocks.append(_INTRODUCTION.format(" unless their row states otherwise" * has_other_scale))
    for comparison in comparisons:
        blocks += [f"## {escape_markdown(comparison.title)}", f"Run with {escape_markdown(comparison.conditions)}."]
        confounds, footnotes = _build_notes(comparison)
        blocks += [render_list(confounds), _render_scores(comparison), render_list(footnotes)]
        for task in comparison.tasks:
            wins, losses = (
                [diff for diff in task.flips if diff.first_is_better == first_is_better]
                for first_is_better in (True, False)
            )
            if task.flips and max_examples:
                summary = (
                    f"{first_model} does better on {len(wins):,} example(s), and {second_model} on {len(losses):,}."
                )
                blocks += [f"### {escape_markdown(get_short_name(task.task))}", escape_markdown(summary)]
                blocks.append(
                    render_prediction_diffs(wins[:max_examples] + losses[:max_examples], first_model, second_model)
                )
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_scores(comparison: Comparison) -> str:
    def build_row(name: str, test: ScoreDifference) -> list[str]:
        metric_format = test.metric_format
        label = f"{qualify_label(name, metric_format)} {Cell(flags=frozenset(test.flags)).symbols}"
        better_model = (
            comparison.models[metric_format.sign * test.difference < 0] if test.significant else "not significant"
        )
        scores = map(metric_format.format_value, (test.first, test.second))
        difference = format_difference(test.difference, test.interval, metric_format)
        p_value = "" if test.p is None else f"{test.p:.3f}" if test.p >= 0.001 else "< 0.001"
        return [escape_markdown(label), escape_markdown(better_model), *scores, difference, p_value]

    rows = [build_row(get_short_name(task.task), task) for task in comparison.tasks]
    if comparison.average:
        rows.insert(0, build_row("Mean" if comparison.left_out else "Average", comparison.average))
    header = ["Task", "Better", *map(escape_markdown, comparison.models), "Difference", "p"]
    return render_table(header, rows, left_column_count=2)


def _build_notes(comparison: Comparison) -> tuple[list[str], list[str]]:
    """Return the confounding factors, which precede the table, and the footnotes."""
    tasks, average = {get_short_name(task.task): task for task in comparison.tasks}, comparison.average
    confounds = []
    footnotes = format_legend({flag for task in comparison.tasks for flag in task.flags}, "for either model: ")
    tasks_by_protocols = join_by_key((task.protocols, name) for name, task in tasks.items())
    for (first_protocol, second_protocol), task_names in tasks_by_protocols.items():
        scope = task_names if len(tasks_by_protocols) > 1 else "every task"
        if first_protocol == second_protocol:
            footnotes.append(f"Protocol {first_protocol}: {scope}")
        else:
            confounds.append(f"The protocols differ, {first_protocol} against {second_protocol}: {scope}")
    tasks_by_dtypes = join_by_key((task.dtypes, name) for name, task in tasks.items() if task.dtypes)
    confounds += [
        f"The dtypes differ, {' against '.join(dtypes)}: {scope}" for dtypes, scope in tasks_by_dtypes.items()
    ]
    if names := [name for name, task in tasks.items() if not task.same_training]:
        confounds.append(f"The models were trained on different rows, which may be the cause: {', '.join(names)}")
    names_by_template = {
        "The mean excludes {}": comparison.left_out if average else [],
        EXCLUSION_NOTE: [name for name in tasks if average and tasks[name].metric_format != average.metric_format],
        "Too few units for a test: {}": [name for name, task in tasks.items() if task.p is None],
        "Not scored for both models under these run conditions: {}": comparison.unpaired,
    }
    footnotes += [template.format(", ".join(names)) for template, names in names_by_template.items() if names]
    return confounds, footnotes
