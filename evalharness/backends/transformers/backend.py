"""A transformer's capabilities other than encoding: prompting, its task head and fine-tuning."""

import shutil
import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched, chain, starmap
from pathlib import Path
from typing import Any

from evalharness.backends import capabilities
from evalharness.backends.capabilities import GenerationConfig, Prompt, Response, Responses
from evalharness.backends.finetuning import FineTuner, Hyperparameters, TrainingSet
from evalharness.backends.transformers import head
from evalharness.backends.transformers.encoder import TransformerEncoderBackend
from evalharness.backends.transformers.finetuner import train_checkpoint
from evalharness.backends.transformers.prompt_tokenization import PromptTokenizer, TokenizedPrompt
from evalharness.common.arrays import Array
from evalharness.common.errors import ModelLoadError
from evalharness.common.parallel import map_in_threads

_PROMPT_BATCH_SIZE = 1024
_LANGUAGE_MODEL_SUFFIXES = ("ForCausalLM", "LMHeadModel", "LMHead", "ForConditionalGeneration")


class TransformerBackend(TransformerEncoderBackend):
    def get_capabilities(self) -> frozenset[type]:
        # A sentence-transformers repository was retrained for embedding, regardless of its config's architecture.
        checkpoint, config = self._checkpoint, self._checkpoint.config
        has_lm_head = checkpoint.architecture.endswith(_LANGUAGE_MODEL_SUFFIXES) and not checkpoint.modules
        is_bidirectional = config.get("attn_type") == "bi" or config.get("causal") is False  # XLNet and XLM
        is_supported: dict[type, object] = {
            capabilities.LanguageModel: has_lm_head and not is_bidirectional,
            capabilities.Classifier: self._head_info,
            FineTuner: config and not checkpoint.has_projection,
        }
        return frozenset(capability for capability in super().get_capabilities() if is_supported.get(capability, True))

    def score_continuations(self, prompts: list[Prompt]) -> Responses[Array]:
        return self._answer_prompts(prompts, None)

    def generate_texts(self, prompts: list[Prompt], config: GenerationConfig) -> Responses[str]:
        return self._answer_prompts([prompt._replace(continuations=()) for prompt in prompts], config)

    def _answer_prompts(self, prompts: list[Prompt], config: GenerationConfig | None) -> Responses[Any]:
        """Generate a text for each of `prompts` or, if `config` is None, score its continuations."""
        from evalharness.backends.transformers.causal import CausalScorer
        from evalharness.backends.transformers.seq2seq import Seq2SeqScorer

        runner, is_chat = self.load_runner("language model"), self.settings.chat
        if is_chat and not runner.tokenizer.chat_template:
            raise ModelLoadError(f"{self.name} has no chat template")
        is_seq2seq, max_new_tokens = runner.model.config.is_encoder_decoder, config.max_new_tokens if config else 0
        tokenizer = PromptTokenizer(runner.tokenizer, runner.max_length, max_new_tokens, is_chat, is_seq2seq)
        scorer = (Seq2SeqScorer if is_seq2seq else CausalScorer)(runner)
        decode_tokens = partial(runner.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)

        def build_response(prompt: TokenizedPrompt, output: Any) -> Response[Any]:
            prefix_indices = capabilities.find_prefix_indices(prompt.continuations)
            value = decode_tokens(output) if config else output
            return Response(value, prompt.dropped_shot_count, prompt.truncated, prefix_indices=prefix_indices)

        def tokenize_group(prompt_indices: Sequence[int]) -> tuple[Sequence[int], list[TokenizedPrompt]]:
            return prompt_indices, tokenizer.tokenize_prompts([prompts[index] for index in prompt_indices])

        def answer_group(prompt_indices: Sequence[int], tokenized_prompts: list[TokenizedPrompt]) -> Responses[Any]:
            def build_batch(indices: Iterable[int], outputs: list[Any]) -> tuple[list[int], list[Response[Any]]]:
                responses = map(build_response, (tokenized_prompts[index] for index in indices), outputs)
                return [prompt_indices[index] for index in indices], list(responses)

            batches = (
                scorer.generate_tokens(tokenized_prompts, config)
                if config
                else scorer.score_continuations(tokenized_prompts)
            )
            return starmap(build_batch, batches)

        groups = map_in_threads(tokenize_group, batched(range(len(prompts)), _PROMPT_BATCH_SIZE), 1)
        return chain.from_iterable(starmap(answer_group, groups))

    def get_head_info(self) -> capabilities.HeadInfo:
        assert self._head_info
        return self._head_info

    def compute_logits(self, rows: list[Sequence[str]]) -> Responses[Array]:
        return head.compute_logits(self.load_runner("classifier"), rows)

    def find_answer_spans(self, rows: list[Sequence[str]]) -> Responses[capabilities.AnswerSpan]:
        return head.find_answer_spans(self.load_runner("reader"), rows)

    def get_finetuning_settings(self) -> dict[str, Any]:
        dtype, inference_dtype = self._resolve_dtype("training"), self._resolve_dtype("finetuned_inference")
        dtypes = {"dtype": dtype} | ({"inference_dtype": inference_dtype} if inference_dtype != dtype else {})
        return self.get_settings() | dtypes

    def get_hyperparameter_grid(self, seed: int) -> list[Hyperparameters]:
        return self.settings.build_grid(seed)

    def finetune_model(
        self, training_set: TrainingSet, hyperparameters: Hyperparameters, path: Path | None, is_distributed: bool
    ) -> tuple["TransformerBackend", Path]:
        dtype = self._dtypes.verify_dtype("training", self.runtime.device)
        arguments = training_set, hyperparameters, dtype, path, self._checkpoint.trust_remote_code
        checkpoint = train_checkpoint(self.load_with_new_head, *arguments, is_distributed)
        backend = TransformerBackend(checkpoint.source, {}, self.runtime, checkpoint)
        backend.request_dtypes({"inference": self._resolve_dtype("finetuned_inference")})
        weakref.finalize(backend, shutil.rmtree, checkpoint.directory, ignore_errors=True)
        return backend, checkpoint.directory
