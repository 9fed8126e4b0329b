"""The keys of ELMo's options.json that inference needs. Other keys are ignored."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from evalharness.common.schema import Schema

_ClipValue = Annotated[float, Field(ge=0)] | None


class _ElmoConfigSection(Schema):
    model_config = ConfigDict(extra="ignore")


class CharCnnConfig(_ElmoConfigSection):
    activation: Literal["relu", "tanh"]
    filters: list[tuple[PositiveInt, PositiveInt]]  # kernel size and channel count
    max_characters_per_token: Annotated[int, Field(ge=10)]
    n_highway: NonNegativeInt


class LstmConfig(_ElmoConfigSection):
    n_layers: PositiveInt
    use_skip_connections: bool = False
    cell_clip: _ClipValue = None
    proj_clip: _ClipValue = None


class ElmoConfig(_ElmoConfigSection):
    char_cnn: CharCnnConfig
    lstm: LstmConfig
