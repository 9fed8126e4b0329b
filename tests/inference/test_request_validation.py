import pytest

import evalharness
from evalharness.plugins import GenerationConfig, Prompt

PROMPT = Prompt("", (), "The capital is")


class FixedTextBackend(evalharness.Backend):
    def get_revision(self):
        return None

    def generate_texts(self, prompts, config):
        yield range(len(prompts)), [" a city named Paris, in France"] * len(prompts)


@pytest.mark.parametrize("stop", ["Paris", ["Paris"], ("France", "Paris")])
def test_stop_string_is_not_split_into_characters(stop):
    [response] = evalharness.load(FixedTextBackend()).engine.generate_texts([PROMPT], GenerationConfig(9, stop)).values
    assert response.value == "a city named"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (GenerationConfig(0), "max_new_tokens=0 should be a positive integer"),
        (GenerationConfig(-1), "max_new_tokens=-1 should be a positive integer"),
        (GenerationConfig(2.5), "max_new_tokens=2.5 should be a positive integer"),
        (GenerationConfig(9, ("",)), "only non-empty strings"),
    ],
)
def test_invalid_generation_config_is_rejected(config, message):
    with pytest.raises(evalharness.InputError, match=message):
        evalharness.load(FixedTextBackend()).engine.generate_texts([PROMPT], config)


@pytest.mark.parametrize("continuations", [" Paris", (), []])
def test_continuations_must_be_a_non_empty_list(continuations):
    with pytest.raises(evalharness.InputError, match=r"prompts\[0\].continuations should be a non-empty list"):
        evalharness.load(FixedTextBackend()).engine.score_continuations([PROMPT._replace(continuations=continuations)])
