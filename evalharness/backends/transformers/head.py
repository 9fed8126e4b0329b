"""A checkpoint's task head: classification, regression, multiple choice or extractive question answering."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any

from evalharness.backends.capabilities import AnswerSpan, HeadInfo, HeadType, Response, Responses
from evalharness.backends.transformers.checkpoint import Checkpoint
from evalharness.backends.transformers.sliding_windows import WindowOutputs, run_windows
from evalharness.backends.transformers.token_batches import TokenBatch
from evalharness.common.arrays import Array
from evalharness.common.spans import find_best_span

if TYPE_CHECKING:
    from evalharness.backends.transformers.model_runner import ModelRunner

CHOICE_LABEL = "choice"  # the only label of a head that scores (text, choice) pairs
_MAX_QUESTION_TOKENS = 64  # as in BERT's SQuAD training


def read_head_info(checkpoint: Checkpoint, label_map: Mapping[str, str]) -> HeadInfo | None:
    if checkpoint.architecture.endswith(("ForQuestionAnswering", "ForQuestionAnsweringSimple")):
        return HeadInfo("question_answering", [], label_map)
    if not checkpoint.architecture.endswith("ForSequenceClassification"):
        return None
    label_names = checkpoint.config.get("id2label") or {}  # transformers does not save its two default labels
    label_count = len(label_names) or checkpoint.config.get("num_labels") or checkpoint.config.get("_num_labels") or 2
    labels = [str(label_names.get(str(index), f"LABEL_{index}")) for index in range(label_count)]
    scalar_type: HeadType = "multiple_choice" if labels == [CHOICE_LABEL] else "regression"
    return HeadInfo("classification" if label_count > 1 else scalar_type, labels, label_map)


def compute_logits(runner: "ModelRunner", rows: list[Sequence[str]]) -> Responses[Array]:
    def build_responses(batch: TokenBatch, logits: Array) -> tuple[list[int], list[Response[Array]]]:
        pairs = zip(logits, batch.truncated, strict=True)
        return batch.keys, [Response(row_logits, truncated=truncated) for row_logits, truncated in pairs]

    batches = runner.select_batcher().tokenize_batches(runner.tokenizer, rows, runner.max_length)
    return starmap(build_responses, runner.run_batches(batches, lambda model, batch, output: output.logits))


def find_answer_spans(runner: "ModelRunner", rows: list[Sequence[str]]) -> Responses[AnswerSpan]:
    import torch

    def read_logits(model: Any, batch: TokenBatch, output: Any) -> Any:
        return torch.stack([output.start_logits, output.end_logits], dim=1)

    def select_span(row_index: int, outputs: WindowOutputs) -> list[Response[AnswerSpan]]:
        candidates, null_scores = [], []
        for window, logits in outputs:
            null_scores.append(logits[:, get_no_answer_position(runner.tokenizer, window.inputs["input_ids"])].sum())
            if len(window.offsets):
                text_logits = logits[:, window.start : window.start + len(window.offsets)]
                first_index, last_index, score = find_best_span(*text_logits)
                candidates.append((score, window.offsets[first_index, 0], window.offsets[last_index, 1]))
        score, start, end = max(candidates, default=(0, 0, 0))
        return [Response(AnswerSpan(start, end, score - min(null_scores)), truncated=is_truncated[row_index])]

    pairs, passage_column, is_truncated = build_question_pairs(runner, rows)
    return run_windows(runner, pairs, passage_column, read_logits, select_span)


def build_question_pairs(
    runner: "ModelRunner", rows: Sequence[Sequence[str]]
) -> tuple[list[tuple[str, str]], int, list[bool]]:
    """Return `rows` in the model's column order, the passages' column index, and which questions were truncated."""
    questions = [question.lstrip() for question, _ in rows]
    is_truncated, max_tokens = [False] * len(rows), min(_MAX_QUESTION_TOKENS, runner.max_length // 4)
    if runner.tokenizer.is_fast:
        encodings = runner.tokenizer(questions, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        for index, (question, offsets) in enumerate(zip(questions, encodings["offset_mapping"], strict=True)):
            if len(offsets) > max_tokens:
                questions[index] = question[: offsets[max_tokens][0]].rstrip()
                is_truncated[index] = questions[index] != question
    pairs = [(question, passage) for question, (_, passage) in zip(questions, rows, strict=True)]
    return ([pair[::-1] for pair in pairs], 0, is_truncated) if is_passage_first(runner) else (pairs, 1, is_truncated)


def is_passage_first(runner: "ModelRunner") -> bool:
    """Return whether the model was trained with the passage first, as in XLNet, whose CLS token is last."""
    config, tokenizer = runner.model.config, runner.tokenizer
    if hasattr(config, "finetuned_max_length"):
        # A saved model that does not record its order was trained in the order that its padding side implies.
        return getattr(config, "finetuned_passage_first", tokenizer.padding_side == "left")
    return get_no_answer_position(tokenizer, tokenizer("a", "a")["input_ids"]) > 0


def get_no_answer_position(tokenizer: Any, token_ids: Sequence[int]) -> int:
    return len(token_ids) - 1 if token_ids[-1] == tokenizer.cls_token_id else 0
