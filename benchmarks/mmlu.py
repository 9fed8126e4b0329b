"""MMLU against lm-eval: as whole processes, and in steady state, which times only the scoring of the prompts."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import evalharness
from benchmarks.common import (
    Comparison,
    ProcessResult,
    call_in_subprocess,
    format_agreement,
    get_data_directory,
    read_table,
    run_process,
    run_uncached,
    time_alternating,
)
from benchmarks.hardware import format_peak_share
from benchmarks.models import prepare_decoder
from benchmarks.options import get_options
from evalharness.plugins import Prompt

_FLAN, _FLAN_SETTINGS = "google/flan-t5-small", ",max_length=512"
_ANSWERS = " A", " B", " C", " D"
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.5}  # lm-eval also rounds its log-probabilities to the dtype

type ScoredRun = tuple[ProcessResult, np.ndarray]  # the process result, and each question's log-probabilities


def benchmark_five_shot() -> Iterator[Comparison]:
    yield _compare_processes(prepare_decoder(), 5)


def benchmark_zero_shot() -> Iterator[Comparison]:
    yield _compare_processes(prepare_decoder(), 0)


def benchmark_seq2seq() -> Iterator[Comparison]:
    yield _compare_processes(_FLAN + _FLAN_SETTINGS, 5, is_comparable=False)


def benchmark_steady_state() -> Iterator[Comparison]:
    options, model, prompts = get_options(), prepare_decoder(), _build_prompts(5)
    engine = evalharness.load(model, device=options.device, dtype=options.dtype).engine
    engine.uses_cache = False
    engine.score_continuations([Prompt("", (), "Loading is not timed.", _ANSWERS)])
    score_with_peer, batch_size = _tune_lm_eval(model, prompts)
    (peer_seconds, expected), (seconds, result) = time_alternating(
        score_with_peer, partial(engine.score_continuations, prompts), round_count=options.sizes.round_count
    )
    agreement = _compare_scores(np.stack([response.value for response in result.values]), expected)
    workload, peer = _describe_workload(model, 5, "steady state"), f"lm-eval, best batch size ({batch_size})"
    peak_share = _compute_peak_share(model, prompts, seconds)
    yield Comparison(workload, peer, peer_seconds, seconds, agreement, peak_share)


def _build_prompts(shot_count: int) -> list[Prompt]:
    def read_rows(subject: str, split: str) -> list[tuple[str, str]]:
        template = "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:"
        rows = read_table("cais/mmlu", subject, split).itertuples()
        return [(template.format(row.question.strip(), *row.choices), _ANSWERS[row.answer]) for row in rows]

    prompts = []
    for subject in get_options().sizes.subjects:
        intro = f"The following are multiple choice questions (with answers) about {subject.replace('_', ' ')}.\n\n"
        shots = read_rows(subject, "dev")[:shot_count]
        prompts += [Prompt(intro, shots, question, _ANSWERS) for question, _ in read_rows(subject, "test")]
    return prompts


def _tune_lm_eval(model: str, prompts: list[Prompt]) -> tuple[Callable[[], np.ndarray], int]:
    """Load `model`, and return a function that scores `prompts` at the best batch size, and that batch size."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    from benchmarks.batch_search import find_best_batch_size

    options, texts = get_options(), [prompt.text for prompt in prompts]
    peer_model = HFLM.create_from_arg_string(f"pretrained={model},dtype={options.dtype},device={options.device}")

    def score_texts(texts: list[str], batch_size: int) -> np.ndarray:
        peer_model.batch_size_per_gpu = batch_size
        requests = [Instance("loglikelihood", {}, (text, answer), 0) for text in texts for answer in _ANSWERS]
        return np.reshape([score for score, _ in peer_model.loglikelihood(requests, True)], (len(texts), -1))

    batch_size = find_best_batch_size(score_texts, texts[: options.limit], options.sizes.scoring_batch_sizes)
    return partial(score_texts, texts, batch_size), batch_size


def _find_batch_size(model: str, prompts: list[Prompt]) -> int:
    return _tune_lm_eval(model, prompts)[1]


def _score_with_lm_eval(model: str, shot_count: int, batch_size: int) -> ScoredRun:
    """Run lm-eval's task definitions on the local data."""
    options, task_directory = get_options(), Path(find_spec("lm_eval").origin).parent / "tasks/mmlu/default"
    subjects, overrides = (
        options.sizes.subjects,
        {"tag": "local", "dataset_path": str(get_data_directory() / "cais/mmlu")},
    )
    with tempfile.TemporaryDirectory() as directory:
        for subject in subjects:
            task = {"include": str(task_directory / f"mmlu_{subject}.yaml"), "task": f"local_{subject}"}
            Path(directory, f"{subject}.yaml").write_text(json.dumps(task | overrides))
        process = run_process(
            *(sys.executable, "-m", "lm_eval", "--model_args", f"pretrained={model},dtype={options.dtype}"),
            *("--tasks", ",".join(f"local_{subject}" for subject in subjects), "--include_path", directory),
            *("--device", options.device, "--num_fewshot", shot_count, "--batch_size", batch_size),
            *("--log_samples", "--output_path", directory),
        )
        log_paths = [next(Path(directory).rglob(f"samples_local_{subject}_*.jsonl")) for subject in subjects]
        tables = (pd.read_json(path, lines=True).sort_values("doc_id") for path in log_paths)
        rows = [row for table in tables for row in table.filtered_resps]
    return process, np.array([[float(response[0]) for response in row] for row in rows])


def _score_with_harness(model: str, shot_count: int) -> ScoredRun:
    options = get_options()
    arguments = "-m", model, "--shots", shot_count, "--device", options.device, "--dtype", options.dtype, "--json"
    tasks = [f"mmlu/{subject}" for subject in options.sizes.subjects]
    with tempfile.TemporaryDirectory() as directory:
        process = run_uncached(*arguments, *(f"--task={task}" for task in tasks), directory=directory)
        paths = {result["task"]: result["predictions"] for result in json.loads(process.stdout)}
        return process, np.vstack([np.stack(pd.read_parquet(paths[task]).scores) for task in tasks])


def _compare_processes(model: str, shot_count: int, is_comparable: bool = True) -> Comparison:
    prompts = _build_prompts(shot_count)
    batch_size = call_in_subprocess(_find_batch_size, model, prompts)
    runs = [_score_with_harness(model, shot_count)]
    peer_process, expected = _score_with_lm_eval(model, shot_count, batch_size)
    runs += [_score_with_harness(model, shot_count) for _ in range(2)]
    process, scores = sorted(runs, key=lambda run: run[0].seconds)[1]  # the median run
    # lm-eval 0.4.13 overwrites Flan-T5's output layer, so its scores are invalid. The tests have reference scores.
    agreement = _compare_scores(scores, expected) if is_comparable else "scores not comparable"
    return Comparison(
        _describe_workload(model, shot_count, "whole process"),
        f"lm-eval, best batch size ({batch_size})",
        peer_process.seconds,
        process.seconds,
        f"{agreement}; {process.peak_megabytes:,.0f} MB against {peer_process.peak_megabytes:,.0f} MB",
        _compute_peak_share(model, prompts, process.seconds) if is_comparable else "",
    )


def _describe_workload(model: str, shot_count: int, scope: str) -> str:
    subjects = ", ".join(get_options().sizes.subjects)
    return f"MMLU {shot_count}-shot, {Path(model).name.partition(',')[0]}, {scope}: {subjects}"


def _compare_scores(scores: np.ndarray, expected: np.ndarray) -> str:
    return format_agreement(np.abs(scores - expected).max(), _TOLERANCES[get_options().dtype], "log-probabilities")


def _compute_peak_share(model: str, prompts: list[Prompt], seconds: float) -> str:
    # Imported after the timed processes have run, because a child's peak RSS starts at its parent's RSS.
    from transformers import AutoTokenizer

    from benchmarks.operation_counts import count_decoder_operations

    sequences = AutoTokenizer.from_pretrained(model)([prompt.text for prompt in prompts]).input_ids
    return format_peak_share(count_decoder_operations(model, sequences, len(prompts)), seconds)
