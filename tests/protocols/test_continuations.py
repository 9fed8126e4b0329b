"""Answer boundaries: the start position in a chat template, and answers that are prefixes of other answers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import evalharness
from evalharness.backends.capabilities import Prompt
from tests.backends.transformers.reference import ReferenceLanguageModel
from tests.helpers import read_prediction_table, score_task, write_task

CAUSAL = "AutoModelForCausalLM"


def build_template(turn, generation_prompt):
    return (
        "{% for message in messages %}{% if message.role == 'user' %}<user>{{ message.content }};{% else %}"
        f"{{{{ {turn!r} + message.content }}}};{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {generation_prompt!r} }}}}{{% endif %}}"
    )


@pytest.mark.parametrize(
    ("turn", "generation_prompt", "context", "space"),
    [
        ("<bot> ", "<bot>", "<bot>", " "),
        ("<bot> ", "<bot> ", "<bot> ", ""),
        ("<bot>\n", "<bot>", "<bot>\n", ""),
        ("<bot><final>", "<bot>", "<bot><final>", ""),
        ("<bot>", "<bot><think>\n", "<bot><think>\n\n</think>\n\n", ""),
        ("<bot> ", "<bot>[THINK]", "<bot>[THINK][/THINK]", " "),
        ("<bot><think></think>", "<bot><think>", "<bot><think></think>", ""),
        ("<bot>", "<bot><|begin_of_thought|>", "<bot>", ""),
        ("<bot>", "<bot><think></think>", "<bot><think></think>", ""),
    ],
)
def test_answer_position_follows_chat_template(build_tiny_model, turn, generation_prompt, context, space):
    directory = shutil.copytree(build_tiny_model("llama", CAUSAL), "chat")
    Path(directory, "chat_template.jinja").write_text(build_template(turn, generation_prompt))
    model, reference = evalharness.load("chat,chat=true").engine, ReferenceLanguageModel(directory)
    prompt, text = Prompt("", [("Q1", " river")], "Q2", [" river", " film"]), f"<user>Q1;{turn}river;<user>Q2;{context}"
    expected = reference.compute_likelihoods(text, [f"{space}river", f"{space}film"])
    np.testing.assert_allclose(model.score_continuations([prompt]).values[0].value, expected, atol=5e-4)
    assert model.generate_texts([prompt]).values[0].value == reference.generate_line(text.rstrip(" "))


@pytest.mark.parametrize(("family", "auto_class"), [("gpt2", CAUSAL), ("t5", "AutoModelForSeq2SeqLM")])
def test_prefix_answer_probability_excludes_its_extensions(build_tiny_model, family, auto_class):
    directory = build_tiny_model(family, auto_class)
    answers = [" the", " the river", " the river hides", " the film", " a"]
    probabilities = np.exp(ReferenceLanguageModel(directory).compute_likelihoods("The winter", answers))
    probabilities[:2] -= [probabilities[1] + probabilities[3], probabilities[2]]
    rows, prompt = {"text": ["The winter"], "label": [0]}, {"question": "{text}", "answers": answers}
    task = write_task({"validation": rows}, labels=list("vwxyz"), protocols="prompt", prompt=prompt)
    # As with a hosted model, the reference does not report its tokens.
    for model in (directory, ReferenceLanguageModel(directory)):
        [scores] = read_prediction_table(score_task(model, task)).scores
        np.testing.assert_allclose(scores, np.log(probabilities), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [" river", "Z"])  # an additional word, and an additional token of the same word
def test_label_with_prefix_label_can_be_predicted(build_tiny_model, suffix):
    reference, rows = (
        ReferenceLanguageModel(build_tiny_model("gpt2", CAUSAL)),
        {"text": ["The film", "The winter"], "label": [0, 1]},
    )
    sequences = [
        reference.tokenizer(text, return_tensors="pt").input_ids
        for text in ("The film the\n", f"The winter the{suffix}\n")
    ]
    optimizer = torch.optim.Adam(reference.model.parameters(), 1e-2)
    for _ in range(40):
        optimizer.zero_grad()
        sum(reference.model(token_ids, labels=token_ids).loss for token_ids in sequences).backward()
        optimizer.step()
    reference.model.save_pretrained("trained")
    reference.tokenizer.save_pretrained("trained")
    prompt = {"question": "{text}", "answers": [" the", f" the{suffix}"]}
    assert score_task("trained", write_task({"validation": rows}, protocols="prompt", prompt=prompt)).score == 1


@pytest.mark.parametrize(("answers", "terminator"), [([" the", " the river"], ";"), ([" the", " a river"], "")])
def test_shots_have_terminator_only_for_prefix_labels(build_tiny_model, answers, terminator):
    splits = {"train": {"text": ["The film"], "label": [0]}, "validation": {"text": ["The winter"], "label": [0]}}
    task = write_task(splits, protocols="prompt", prompt={"question": "{text}", "answers": answers})
    [scores] = read_prediction_table(score_task(build_tiny_model("gpt2", CAUSAL), task, shots=1)).scores
    [expected] = ReferenceLanguageModel(build_tiny_model("gpt2", CAUSAL)).compute_likelihoods(
        f"The film the{terminator}\n\nThe winter", answers[1:]
    )
    assert scores[1] == pytest.approx(expected, abs=5e-4)
