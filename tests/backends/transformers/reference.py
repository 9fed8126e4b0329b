"""Reference outputs, computed one input at a time with transformers only."""

import numpy as np
import torch
import transformers

import evalharness
from evalharness.backends.capabilities import Prompt

TEXTS = [
    "The river hides the bridge.",
    "The winter passes the market.",
    "garden",
    "It is splendid, and the teacher watches the harbour near a film; the engine follows!",
    "The river hides the bridge.",
    "  Two  spaces, a café and 猫",
    "The letter praises the film.",
]
SHOTS = [("Is the river splendid?\nAnswer:", " it is"), ("Is the film near a garden?\nAnswer:", " the market")]
CHOICES = [" A", " B", " the river", " the river hides", " the garden", "s"]
QUESTIONS = ["The winter passes the bridge", "The winter passes the market", "The winter", "A teacher", "The film"]
PROMPTS = [Prompt("It is a letter.\n\n", shots, question, CHOICES) for shots in (SHOTS, ()) for question in QUESTIONS]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-5)  # GPT-2 has values over 100


@torch.no_grad()
def compute_reference_states(source, texts, layer=-1, dtype="float32", **tokenizer_options):
    """Return the hidden states of `layer`, from one unpadded forward pass for each of `texts`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source, dtype=dtype).eval()
    model = model.to(getattr(torch, dtype)) if model.config.model_type == "xlnet" else model
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    encodings = [tokenizer(text, return_tensors="pt", **tokenizer_options) for text in texts]
    outputs = [model(**inputs, output_hidden_states=True) for inputs in encodings]
    return [
        (output.last_hidden_state if layer == -1 else output.hidden_states[layer])[0].float().numpy()
        for output in outputs
    ]


def compute_reference_means(source, texts, layer=-1, dtype="float32"):
    return np.array([states.mean(axis=0) for states in compute_reference_states(source, texts, layer, dtype)])


def render_prompt(prompt):
    return prompt.intro + "".join(f"{question}{answer}\n\n" for question, answer in prompt.shots) + prompt.question


class ReferenceLanguageModel(evalharness.Backend):
    """Scores each continuation with a separate forward pass, and generates with `model.generate`."""

    def __init__(self, source, dtype="float32"):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.is_seq2seq = transformers.AutoConfig.from_pretrained(source).is_encoder_decoder
        auto_class = transformers.AutoModelForSeq2SeqLM if self.is_seq2seq else transformers.AutoModelForCausalLM
        self.model = auto_class.from_pretrained(source, dtype=dtype).eval()

    def get_revision(self):
        return None

    def score_continuations(self, prompts):
        for index, prompt in enumerate(prompts):
            yield [index], [self.compute_likelihoods(render_prompt(prompt), prompt.continuations)]

    def generate_texts(self, prompts, config):
        yield range(len(prompts)), [self.generate_line(render_prompt(prompt)) for prompt in prompts]

    @torch.no_grad()
    def compute_likelihoods(self, text, continuations):
        context = self.tokenizer(text).input_ids
        if self.is_seq2seq:
            targets = [self.tokenizer(continuation).input_ids[:-1] for continuation in continuations]
            start = int(targets[0][0] == self.tokenizer.bos_token_id)
            outputs = [self.model(torch.tensor([context]), labels=torch.tensor([target])) for target in targets]
        else:
            sequences = [self.tokenizer(text + continuation).input_ids for continuation in continuations]
            while any(tokens[: len(context)] != context for tokens in sequences):  # the last token merged
                context = context[:-1]
            targets, start = [tokens[1:] for tokens in sequences], len(context) - 1
            outputs = [self.model(torch.tensor([tokens[:-1]])) for tokens in sequences]
        return [
            output.logits[0].float().log_softmax(-1)[range(len(target)), target][start:].sum().item()
            for output, target in zip(outputs, targets, strict=True)
        ]

    def generate_line(self, text, max_new_tokens=32):
        input_ids = self.tokenizer(text, return_tensors="pt").input_ids
        start_ids = [self.model.generation_config.decoder_start_token_id, *self.tokenizer("").input_ids[:-1]]
        options = {"decoder_input_ids": torch.tensor([start_ids])} if self.is_seq2seq else {}
        [sequence] = self.model.generate(
            input_ids, max_new_tokens=max_new_tokens, do_sample=False, forced_eos_token_id=None, **options
        )
        generated_ids = sequence if self.is_seq2seq else sequence[input_ids.shape[1] :]
        decoded_text = self.tokenizer.decode(
            generated_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return decoded_text.split("\n")[0].strip()


def assert_reference_likelihoods(source, prompts, **options):
    reference = ReferenceLanguageModel(source)
    responses = evalharness.load(source, **options).engine.score_continuations(prompts).values
    for prompt, response in zip(prompts, responses, strict=True):
        expected = reference.compute_likelihoods(render_prompt(prompt), prompt.continuations)
        np.testing.assert_allclose(response.value, expected, atol=5e-4)


def assert_reference_generation(source, prompts):
    reference = ReferenceLanguageModel(source)
    expected = [reference.generate_line(render_prompt(prompt)) for prompt in prompts]
    assert [response.value for response in evalharness.load(source).engine.generate_texts(prompts).values] == expected
