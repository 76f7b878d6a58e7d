"""From the states of a text's tokens to one vector, as the files of a sentence-transformers model describe it.

The library is not needed. Its `modules.json` lists layers, and each has a folder with its settings and weights.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from streamdrift.core.errors import SettingsError

_TOKENS, _SENTENCE, _HIDDEN = "token_embeddings", "sentence_embedding", "all_layer_embeddings"
# A module of any other package is code that comes with the model, whatever its name.
_PACKAGES = ("sentence_transformers", "models")
# Early releases named the transformer's settings after its design.
_DESIGNS = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _places(mask: Tensor) -> Tensor:
    return mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)[:, None]


# Of states (texts, tokens, width) and a mask (texts, tokens, 1), with padding on the right. Flags join in this order.
_MODES: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda states, mask: states.take_along_dim(mask.argmax(1, keepdim=True), 1)[:, 0]),
    "max": ("max_tokens", lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", _weighted_mean),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda s, mask: _weighted_mean(s, mask) * mask.sum(1).sqrt()),
    "weightedmean": ("weightedmean_tokens", lambda states, mask: _weighted_mean(states, _places(mask))),
    "lasttoken": ("lasttoken", lambda s, mask: s.take_along_dim(_places(mask).argmax(1, keepdim=True), 1)[:, 0]),
}


@dataclass(frozen=True)
class Files:
    """One folder of a model, on the hub or on disk."""

    model: str
    folder: str = ""

    def path(self, file: str) -> str | None:
        from transformers.utils import cached_file

        name = f"{self.folder}/{file}" if self.folder else file
        path: str | None = cached_file(self.model, name, _raise_exceptions_for_missing_entries=False)
        return path

    def json(self, file: str) -> Any:
        path = self.path(file)
        return {} if path is None else json.loads(Path(path).read_text(encoding="utf-8"))

    def weights(self) -> Any:
        from safetensors.torch import load_file

        if path := self.path("model.safetensors"):
            return load_file(path)
        if path := self.path("pytorch_model.bin"):
            return torch.load(path, map_location="cpu", weights_only=True)
        raise FileNotFoundError(f"{self.folder} has neither model.safetensors nor pytorch_model.bin")

    def refusal(self, what: str) -> SettingsError:
        return SettingsError(
            f'The sentence-transformers model "{self.model}" has {what}, which streamdrift cannot apply. Give a '
            "function that calls the library's encode(texts), as --model package.module:name."
        )


class _Layer(nn.Module):
    """Reads the feature `source` and writes `target`. Parameters are named as in the layer's file of weights."""

    def __init__(self, config: Mapping[str, Any], files: Files) -> None:
        super().__init__()
        self.source = config.get("module_input_name", _SENTENCE)
        self.target = config.get("module_output_name") or self.source


class _Pooling(_Layer):
    def __init__(self, config: Mapping[str, Any], files: Files) -> None:
        super().__init__(config, files)
        self.source, self.include_prompt = _TOKENS, config.get("include_prompt", True)
        by_flag = {f"pooling_mode_{flag}": mode for mode, (flag, _) in _MODES.items()}
        flags = dict.fromkeys([*by_flag, *(key for key in config if key.startswith("pooling_mode_"))])
        stated = config.get("pooling_mode") or [by_flag.get(flag, flag) for flag in flags if config.get(flag)]
        self.modes = [stated] if isinstance(stated, str) else stated or ["mean"]
        if unknown := set(self.modes) - set(_MODES):
            raise files.refusal(f'the pooling "{min(unknown)}"')

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([_MODES[mode][1](states, mask[..., None]) for mode in self.modes], dim=1)


class _Dense(_Layer):
    def __init__(self, config: Mapping[str, Any], files: Files) -> None:
        super().__init__(config, files)
        widths, activation = (config["in_features"], config["out_features"]), config.get("activation_function")
        package, _, name = (activation or "torch.nn.Tanh").rpartition(".")
        if not package.startswith("torch.nn") or name not in (*nn.modules.activation.__all__, "Identity"):
            raise files.refusal(f'a Dense layer with the activation "{activation}"')
        self.linear, self.activation_function = nn.Linear(*widths, config.get("bias", True)), getattr(nn, name)()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if widths[0] == widths[1] else nn.Linear(*widths, bias=False)

    def forward(self, values: Tensor) -> Any:
        output = self.activation_function(self.linear(values))
        return output if self.residual is None else output + self.residual(values)


class _LayerNorm(_Layer):
    def __init__(self, config: Mapping[str, Any], files: Files) -> None:
        super().__init__(config, files)
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, values: Tensor) -> Any:
        return self.norm(values)


class _Normalize(_Layer):
    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.normalize(values, dim=-1)


class _WeightedLayerPooling(_Layer):
    def __init__(self, config: Mapping[str, Any], files: Files) -> None:
        super().__init__(config, files)
        self.source, self.target, self._start = _HIDDEN, _TOKENS, config.get("layer_start", 4)
        self.layer_weights = nn.Parameter(torch.ones(config.get("num_hidden_layers", 12) + 1 - self._start))

    def forward(self, hidden: Sequence[Tensor]) -> Any:
        weights = self.layer_weights / self.layer_weights.sum()
        return (torch.stack(list(hidden[self._start :]), dim=-1).float() * weights).sum(-1)


_LAYERS = {kind.__name__[1:]: kind for kind in (_Pooling, _Dense, _LayerNorm, _Normalize, _WeightedLayerPooling)}


class Pooler(nn.Module):
    """All that a model's files add to its transformer, which lies in `folder`. Without them it is the mean of tokens.

    With `basic`, only the first token or the mean, Normalize and the longest text are heeded. Raises SettingsError for
    a module that it does not know.
    """

    def __init__(self, model: str, *, basic: bool) -> None:
        super().__init__()
        root = Files(model)
        listed = [(module["type"], Files(model, module["path"])) for module in root.json("modules.json")]
        self.layers = nn.ModuleList()
        self.folder, self.prompt, self._lower, self._width = "", "", False, None
        self.most_tokens: int | None = None
        # The prompt's part of each text's tokens, which its user has to count.
        self.prompt_tokens = 0
        if listed:
            (self._read_basic if basic else self._read)(root, listed)
        self.stated = bool(self.layers) and not basic
        if not any(isinstance(layer, _Pooling) for layer in self.layers):
            if self.stated:
                raise root.refusal("no Pooling module")
            self.layers.insert(0, _Pooling({}, root))

    def _read(self, root: Files, listed: Sequence[tuple[str, Files]]) -> None:
        for place, (path, files) in enumerate(listed):
            kind = path.rpartition(".")[2] if path.partition(".")[0] in _PACKAGES else path
            if kind == "Transformer" and not place:
                self.folder = files.folder
            elif kind in _LAYERS:
                if not (config := files.json("config.json")) and kind != "Normalize":
                    raise FileNotFoundError(f"{files.folder} has no config.json")
                self.layers.append(layer := _LAYERS[kind](config, files))
                if layer.state_dict():
                    layer.load_state_dict(files.weights())
            elif kind != "Dropout":
                raise root.refusal(f'the module "{kind}"')
        names = (f"sentence_{design}_config.json" for design in _DESIGNS)
        own: Mapping[str, Any] = next(filter(None, map(Files(root.model, self.folder).json, names)), {})
        if self.layers and (own.get("processing_kwargs") or "message" in own.get("modality_config", ())):
            raise root.refusal("processing_kwargs" if own.get("processing_kwargs") else "a chat template")
        self.most_tokens, self._lower = own.get("max_seq_length"), own.get("do_lower_case", False)
        whole = root.json("config_sentence_transformers.json")
        self.prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or ""
        self._width = whole.get("truncate_dim")

    def _read_basic(self, root: Files, listed: Sequence[tuple[str, Files]]) -> None:
        kinds = {path.rpartition(".")[2]: files for path, files in listed}
        pooling = kinds["Pooling"].json("config.json") if "Pooling" in kinds else {}
        if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls":
            self.layers.append(_Pooling({"pooling_mode": "cls"}, root))
        if "Normalize" in kinds:
            self.layers.append(_Normalize({}, root))
        self.most_tokens = root.json("sentence_bert_config.json").get("max_seq_length")

    def prompted(self, text: str) -> str:
        return (self.prompt + text).lower() if self._lower else self.prompt + text

    def forward(self, output: Any, mask: Tensor) -> Any:
        """From the transformer's output. As in the library, a layer that finds nothing to read is passed over."""
        features = {_TOKENS: output.last_hidden_state.float(), _HIDDEN: output.get("hidden_states")}
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            if isinstance(layer, _Pooling):
                counted = mask * (
                    _places(mask[..., None])[..., 0] > (0 if layer.include_prompt else self.prompt_tokens)
                )
                features[_SENTENCE] = layer(features[_TOKENS], counted)
            elif features.get(layer.source) is not None:
                features[layer.target] = layer(features[layer.source])
        return features[_SENTENCE][:, : self._width]
