"""Check results as a Markdown summary for a pull request, and as JUnit XML."""

from collections import Counter
from xml.etree import ElementTree

from evalharness.gate.regression_checks import CheckResult, CheckResults
from evalharness.reports.cells import format_difference, format_legend, qualify_label
from evalharness.reports.html_report import sanitize_xml
from evalharness.reports.markdown import escape_markdown, render_table
from evalharness.reports.prediction_diffs import render_prediction_diffs

_MAX_EXAMPLES = 10
_HEADER = "Model", "Task", "Outcome", "Note", "Baseline", "Now", "Change, 95% interval", "Worse / better"
_JUNIT_TAGS = {"fell": "failure", "invalid": "error", "skipped": "skipped"}


def render_summary(results: CheckResults) -> str:
    failures = [result for result in results if not result.passed]
    title = f"failed: {len(failures)} of {len(results)}" if failures else f"passed: all {len(results)}"
    rows = map(_build_row, sorted(results, key=lambda result: result.passed))
    blocks = [f"## evalharness check {title}", render_table(_HEADER, rows, left_column_count=4)]
    blocks += format_legend({"partial" for result in results if result.partial})
    for result in failures:
        if regressions := [diff for diff in result.flips if diff.first_is_better]:
            subject = escape_markdown(f"{result.model} on {result.task}")
            blocks.append(f"### {subject}: {len(regressions):,} example(s) regressed")
            blocks.append(render_prediction_diffs(regressions[:_MAX_EXAMPLES], "Baseline", "Now"))
    return "\n\n".join(blocks) + "\n"


def _build_row(result: CheckResult) -> list[str]:
    metric_format, partial_symbol = result.metric_format, " †" * result.partial
    cells = [escape_markdown(result.model), escape_markdown(qualify_label(result.task, metric_format))]
    cells += [result.outcome if result.passed else "**FAILED**", escape_markdown(result.reason)]
    for score in result.baseline, result.score:
        cells.append("" if score is None else metric_format.format_value(score) + partial_symbol)
    if not result.change:
        return [*cells, "", ""]
    worse_count = sum(diff.first_is_better for diff in result.flips)
    change = format_difference(result.change.value, result.change.interval, metric_format)
    return [*cells, change, f"{worse_count} / {len(result.flips) - worse_count}"]


def render_junit(results: CheckResults) -> str:
    outcome_counts, root = Counter(result.outcome for result in results), ElementTree.Element("testsuites")
    totals = {
        "failures": str(outcome_counts["fell"]),
        "errors": str(outcome_counts["invalid"]),
        "skipped": str(outcome_counts["skipped"]),
    }
    suite = ElementTree.SubElement(root, "testsuite", totals, name="evalharness", tests=str(len(results)))
    for result in results:
        case = ElementTree.SubElement(suite, "testcase", classname=result.model, name=result.task)
        if tag := _JUNIT_TAGS.get(result.outcome):
            ElementTree.SubElement(case, tag, message=result.reason).text = render_summary(CheckResults([result]))
    ElementTree.indent(root)
    return sanitize_xml(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode()) + "\n"
