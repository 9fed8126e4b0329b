"""Faster replacements for GELU and linear modules, with the same float32 arithmetic."""

from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from evalharness.backends.onednn import apply_linear, select_onednn


def use_fast_kernels(model: Any) -> None:
    for name, module in list(model.named_modules()):
        if type(module) is NewGELUActivation:  # the GELU of GPT-2 and T5 needs eight passes over its input
            model.set_submodule(name, torch.nn.GELU(approximate="tanh"))
        elif type(module) in (torch.nn.Linear, Conv1D) and select_onednn(module.weight):
            model.set_submodule(name, _FastLinear(module))


class _FastLinear(torch.nn.Module):
    def __init__(self, module: Any) -> None:
        super().__init__()
        vars(self).update({name: value for name, value in vars(module).items() if name[0] != "_"})  # layer dimensions
        self.weight, self.bias, self._is_transposed = module.weight, module.bias, isinstance(module, Conv1D)

    def forward(self, inputs: Any) -> Any:
        return apply_linear(inputs, self.weight.t() if self._is_transposed else self.weight, self.bias)
