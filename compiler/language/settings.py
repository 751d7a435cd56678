"""The sizes and choices of a model, as the config.json of a Hugging Face folder gives them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from tilewright.accel.errors import TilewrightError

_MOST_LAYERS = 256
_MOST_CONTEXT = 16384
"""The sums over a longer cache might not fit 32 bits."""

_Size = Annotated[int, Field(gt=0, lt=1 << 31)]


def _called(*names: str, **constraints: Any) -> Any:
    """GPT-2 has names of its own."""
    return Field(validation_alias=AliasChoices(*names), **constraints)


class Rotary(BaseModel):
    """The wavelengths of rotary embedding, and how a model was stretched to a longer context."""

    kind: Literal["default", "linear", "llama3"] = _called("rope_type", "type", default="default")
    rope_theta: PositiveFloat | None = None
    factor: PositiveFloat = 1.0
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    original_max_position_embeddings: _Size = 8192
    partial_rotary_factor: Literal[1] = 1


class Settings(BaseModel):
    """A key that would change the result, and is not supported, may have only its plain value."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    model_type: str
    vocabulary: _Size = _called("vocab_size")
    width: _Size = _called("hidden_size", "n_embd")
    layers: _Size = _called("num_hidden_layers", "n_layer", le=_MOST_LAYERS)
    heads: _Size = _called("num_attention_heads", "n_head")
    longest: _Size = _called("max_position_embeddings", "n_positions")
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    intermediate_size: _Size | None = _called("intermediate_size", "n_inner", default=None)
    epsilon: PositiveFloat = _called("rms_norm_eps", "layer_norm_epsilon", default=1e-5, le=1)
    activation: Literal["silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh"] = _called(
        "hidden_act", "activation_function", default="silu"
    )
    tie_word_embeddings: bool | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_theta: PositiveFloat = 10000.0
    rotary: Rotary | None = _called("rope_parameters", "rope_scaling", default=None)
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    eos_token_id: int | list[int] | None = None
    use_sliding_window: Literal[False] = False
    add_cross_attention: Literal[False] = False
    rope_interleaved: Literal[False] = False
    partial_rotary_factor: Literal[1] = 1
    quantization_config: None = None

    @classmethod
    def parse(cls, keys: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] == "missing":
                raise TilewrightError(f"it lacks '{key}'") from None
            given = f"{key} = {first['input']!r:.60} is not supported: " if key else ""
            raise TilewrightError(given + first["msg"].removeprefix("Value error, ")) from None

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.heads % self.cached_heads or (not self.head_dim and self.width % self.heads):
            raise ValueError("its heads do not divide its width, or its key-value heads its heads")
        return self

    @property
    def most_context(self) -> int:
        return min(self.longest, _MOST_CONTEXT)

    @property
    def cached_heads(self) -> int:
        return self.num_key_value_heads or self.heads

    @property
    def head_width(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def hidden_width(self) -> int:
        return self.intermediate_size or 4 * self.width
