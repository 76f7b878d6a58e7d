"""Pretrained text and image models from Hugging Face, by name or folder. Code that comes with a model is never run."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streamdrift.core.errors import SettingsError, require
from streamdrift.encoders.foreign import reason
from streamdrift.encoders.neural.device import Batcher, choose_device
from streamdrift.encoders.neural.opened import OpenedWithTorch
from streamdrift.encoders.neural.pooling import Files, Pooler
from streamdrift.encoders.neural.training import seeded
from streamdrift.encoders.stages import Array, Rows
from streamdrift.settings.values import Runtime

_TOKENS = 512
# No tokeniser makes tokens this long on average, so cutting here first loses nothing and bounds its work.
_CHARACTERS = 16 * _TOKENS
_REMEMBERED_BYTES = 64 * 2**20


class Pretrained(OpenedWithTorch):
    """A model with a classification head gives its logits, unless `embedding` is set. Any other gives one vector.

    Text is pooled as the model's sentence-transformers files say. `basic_pooling` is that of `Pooler`.
    """

    def __init__(self, name: str, runtime: Runtime, *, embedding: bool, basic_pooling: bool) -> None:
        transformers = require("transformers", "transformers")
        self.origin = Path(name).resolve().name if Path(name).is_dir() else name
        device = choose_device(runtime.device)
        try:
            with _quiet(transformers):
                with seeded(0):
                    self._pooler = Pooler(name, basic=basic_pooling)
                self._load(transformers, name, embedding)
        except SettingsError:
            raise
        except Exception as error:
            raise SettingsError(
                f'Could not load the Hugging Face model "{name}": {reason(error)}. Check the name and the connection, '
                "or give a folder that holds the model."
            ) from error
        self.network.eval().to(device)
        self._note(device)
        forward, width = (self._forward_text, 2048) if self._reads_text else (self._forward_images, 3 * 224 * 224)
        self._batcher = Batcher(forward, device, half=runtime.half, width=width)
        self._batcher.rows = min(self._batcher.rows, 256)
        self._lock = threading.Lock()
        self._recent: OrderedDict[str, Array] = OrderedDict()

    def _load(self, transformers: Any, name: str, embedding: bool) -> None:
        safely = {"trust_remote_code": False, "subfolder": self._pooler.folder}
        config = transformers.AutoConfig.from_pretrained(name, **safely)
        self._reads_text = hasattr(config, "vocab_size")
        head = "ForSequenceClassification" if self._reads_text else "ForImageClassification"
        self.classifies = not embedding and any(head in design for design in config.architectures or ())
        loader = getattr(transformers, "AutoModel" + head * self.classifies)
        # A layer that the checkpoint lacks starts at random, and must not make the model another one each time.
        with seeded(0):
            self.network, report = loader.from_pretrained(name, output_loading_info=True, **safely)
        self._untrained = set(report["missing_keys"])
        self.network.float()
        if not self._reads_text:
            if self._pooler.stated and not self.classifies:
                raise Files(name).refusal("a Pooling module for images")
            self.network = getattr(self.network, "vision_model", self.network) if not self.classifies else self.network
            self._processor = transformers.AutoImageProcessor.from_pretrained(name, **safely)
            return
        # The encoder of a T5 is also saved alone, and then loaded with a decoder all the same.
        alone = any(design.endswith("EncoderModel") for design in config.architectures or ())
        if (config.is_encoder_decoder or alone) and not self.classifies:
            self.network = self.network.get_encoder()
        self._tokeniser = transformers.AutoTokenizer.from_pretrained(name, **safely)
        self._tokeniser.pad_token = self._tokeniser.pad_token or self._tokeniser.eos_token
        self._tokeniser.padding_side = "right"
        self.network.config.pad_token_id = self._tokeniser.pad_token_id
        positions = getattr(config, "max_position_embeddings", _TOKENS)
        self._tokens = min(self._pooler.most_tokens or _TOKENS, self._tokeniser.model_max_length, positions, _TOKENS)
        if self._pooler.prompt:
            prompt = self._tokeniser(self._pooler.prompted(""))["input_ids"]
            self._pooler.prompt_tokens = len(prompt) - (prompt[-1] in self._tokeniser.all_special_ids)
        # So that its weights move to the device, and count in the digest.
        self.network.add_module("sentence_pooler", self._pooler)

    def accepts(self, kind: str) -> bool:
        return kind == ("text" if self._reads_text else "image")

    def run(self, rows: Rows, white: float, *, precise: bool = False) -> Array:
        if not self._reads_text:
            return self._batcher(len(rows), lambda part: self._pixels(rows[part], white), precise=precise)
        texts = [text[:_CHARACTERS] for text in rows.to_pylist()]
        # An explanation encodes recent records a second time, and users repeat themselves.
        with self._lock:
            known = {} if precise else {text: self._recent[text] for text in texts if text in self._recent}
        # In order of length, so that little of a batch is padding.
        if len(new := np.array(sorted(dict.fromkeys(text for text in texts if text not in known), key=len), object)):
            outputs = self._batcher(len(new), lambda part: self._tokenise(new[part]), precise=precise)
            fresh = {text: output.copy() for text, output in zip(new, outputs, strict=True)}
            known |= fresh
            with self._lock:
                self._recent.update((text, output) for text, output in fresh.items() if len(text) <= 1024)
                while len(self._recent) > _REMEMBERED_BYTES // (outputs[0].nbytes + 512):
                    self._recent.popitem(last=False)
        return np.stack([known[text] for text in texts])

    def _tokenise(self, texts: Array) -> list[Array]:
        # A fast tokeniser fails when two threads use it at once. Some make no token at all of empty text.
        with self._lock:
            tokens = self._tokeniser(
                [self._pooler.prompted(text) or " " for text in texts],
                padding=True,
                truncation=True,
                max_length=self._tokens,
                return_attention_mask=True,
            )
        return [np.array(tokens["input_ids"], np.int64), np.array(tokens["attention_mask"], np.int64)]

    def _forward_text(self, tokens: torch.Tensor, mask: torch.Tensor) -> Any:
        output = self.network(input_ids=tokens, attention_mask=mask)
        return output.logits if self.classifies else self._pooler(output, mask)

    def _pixels(self, images: Array, white: float) -> list[Array]:
        if images.dtype != np.uint8:
            images = np.rint(images * (255 / white)).clip(0, 255).astype(np.uint8)
        colour = images[..., :3] if images.shape[3] >= 3 else images[..., :1].repeat(3, axis=3)
        batch = self._processor(list(np.array(colour)), input_data_format="channels_last", return_tensors="pt")
        return [batch["pixel_values"].numpy()]

    def _forward_images(self, pixels: torch.Tensor) -> Any:
        output = self.network(pixel_values=pixels)
        if self.classifies:
            return output.logits
        pooled = getattr(output, "pooler_output", None)
        if pooled is not None and not any("pooler" in name for name in self._untrained):
            return pooled.flatten(1)
        states = output.last_hidden_state
        return states.mean((2, 3)) if states.ndim == 4 else states[:, 0]


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Without the report on unused weights and its progress bar, which mean nothing for an encoder."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
