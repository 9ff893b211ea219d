"""Export small PyTorch models of many families, with random weights, for `exports.py` to count.

    python benchmarks/export_models.py FOLDER [NAME...]

It needs torch, transformers and onnxscript, but not folder. Each model is written four times: by
the TorchScript (ts) and the dynamo (dy) exporter at their defaults, with pinned and with dynamic
shapes. Files that are already in FOLDER are kept.
"""

import argparse
import contextlib
import io
import itertools
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

sys.path.remove(str(Path(__file__).resolve().parent))  # Our kernels.py would break transformers.

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

Feed = dict[str, Tensor]


class Case(NamedTuple):
    model: Callable[[], nn.Module]
    feed: Callable[[int], Feed]
    """The inputs at a size of 0 (which is exported) or 1."""
    axes: dict[str, dict[int, str]]


class Transformer(nn.Module):
    """A model of `transformers` that takes its inputs by position and gives one output."""

    def __init__(self, kind: str, inputs: tuple[str, ...], **config: Any) -> None:
        super().__init__()
        model = getattr(transformers, kind)
        self.m, self.inputs = model(model.config_class(**config)), inputs

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.m(**dict(zip(self.inputs, inputs, strict=True)))[0]


class DecoderStep(Transformer):
    def forward(self, ids: Tensor, mask: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.m(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(50, 8), nn.Linear(8, 5)
        self.lstm = nn.LSTM(8, 8, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(16, 8, batch_first=True)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        states, last = self.gru(self.lstm(self.embedding(ids))[0])
        return self.head(states).log_softmax(-1), self.head(last[-1])


def convolution(before: int, after: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(before, after, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.SiLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([convolution(3, 4), convolution(4, 8), convolution(8, 8)])
        self.up, self.head = (
            nn.ModuleList([convolution(16, 4), convolution(8, 4)]),
            nn.Conv2d(4, 2, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.down:
            skips.append(x := layer(functional.max_pool2d(x, 2) if skips else x))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = functional.interpolate(x, [2 * size for size in x.shape[2:]], mode="bilinear")
            rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
            x = functional.pad(
                x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]
            )
            x = layer(torch.cat([skip, x], 1))
        return self.head(x)


class Detector(nn.Module):
    """One stage, with shuffled channels and boxes that are decoded in place."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(12, 8)
        self.halves = nn.ModuleList(convolution(4, 4) for _ in range(2))
        self.down = nn.ModuleList(convolution(8, 8, 2) for _ in range(2))
        self.heads = nn.ModuleList(nn.Conv2d(8, 2 * 7, 1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(torch.cat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1))
        boxes = []
        for half, down, head in zip(self.halves, self.down, self.heads, strict=True):
            kept, changed = x.chunk(2, 1)
            x = torch.cat([kept, half(changed)], 1)
            x = down(x.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2))
            batch, _, height, width = x.shape
            y = head(x).view(batch, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
            grid = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + torch.stack(grid[::-1], 2)) * 8
            y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * 10
            boxes.append(y.reshape(batch, -1, 7))
        left, top, width, height = torch.cat(boxes, 1)[..., :4].unbind(-1)
        return torch.stack([left, top, left + width, top + height], -1)


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.m = nn.Transformer(16, 2, 1, 1, 32, batch_first=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        later = torch.full((target.shape[1],) * 2, -torch.inf).triu(1)
        return self.m(source, target, tgt_mask=later, tgt_is_causal=False)


def pictures(side: int, grows: int = 0) -> tuple[Callable[[int], Feed], dict[str, dict[int, str]]]:
    def feed(size: int) -> Feed:
        return {"x": torch.randn(2 + size, 3, side + grows * size, side + 2 * grows * size)}

    return feed, {"x": {0: "batch", 2: "height", 3: "width"} if grows else {0: "batch"}}


def tokens(size: int) -> Feed:
    ids = torch.randint(1, 50, (2 + size, 7 + 2 * size))
    return {"ids": ids, "mask": (torch.arange(ids.numel()) < ids.numel() - 2).view_as(ids).long()}


def step(size: int) -> Feed:
    batch, length, past = 2 + size, 3 + size, 5 + 2 * size
    feed = {"ids": torch.randint(1, 50, (batch, length))}
    feed["mask"] = torch.ones(batch, past + length, dtype=torch.int64)
    return feed | {f"past{at}": torch.randn(batch, 2, past, 4) for at in range(4)}


def vision(kind: str, **config: Any) -> Callable[[], nn.Module]:
    return partial(Transformer, kind, ("pixel_values",), **config)


def text(kind: str, **config: Any) -> Case:
    model = partial(Transformer, kind, ("input_ids", "attention_mask"), vocab_size=50, **config)
    return Case(model, tokens, {"ids": SEQUENCE, "mask": SEQUENCE})


def detr() -> nn.Module:
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    return vision("DetrForObjectDetection", backbone_config=backbone, num_queries=5, **TWO_SIDED)()


EAGER = {"attn_implementation": "eager"}  # The new exporter fails on their fused attention.
SEQUENCE = {0: "batch", 1: "length"}
TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 32,
}
TWO_SIDED = {"d_model": 16} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
WHISPER = {"num_mel_bins": 8, "max_source_positions": 10, "vocab_size": 50, "use_cache": False}
WHISPER |= {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")}
WAV2VEC = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
WAV2VEC |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
SEGFORMER = {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "strides": [4, 2]}
SEGFORMER |= {"hidden_sizes": [8, 16], "patch_sizes": [7, 3], "num_attention_heads": [1, 2]}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}

CASES = {
    "tagger": Case(Tagger, lambda size: {"ids": tokens(size)["ids"]}, {"ids": SEQUENCE}),
    "unet": Case(UNet, *pictures(18, grows=3)),
    "detector": Case(Detector, *pictures(32, grows=8)),
    "translator": Case(
        Translator,
        lambda n: {"source": torch.randn(2 + n, 5 + n, 16), "target": torch.randn(2 + n, 3, 16)},
        {"source": SEQUENCE, "target": {0: "batch", 1: "written"}},
    ),
    "whisper": Case(
        partial(
            Transformer,
            "WhisperModel",
            ("input_features", "decoder_input_ids", "decoder_attention_mask"),
            **TWO_SIDED,
            **WHISPER,
        ),
        lambda size: {"mel": torch.randn(2 + size, 8, 20), **tokens(size)},
        {"mel": {0: "batch"}, "ids": SEQUENCE, "mask": SEQUENCE},
    ),
    "wav2vec2": Case(
        partial(Transformer, "Wav2Vec2ForCTC", ("input_values",), **TINY, **WAV2VEC),
        lambda size: {"sound": torch.randn(2 + size, 200 + 33 * size)},
        {"sound": SEQUENCE},
    ),
    "detr": Case(detr, *pictures(32, grows=8)),
    "segformer": Case(
        vision("SegformerForSemanticSegmentation", decoder_hidden_size=8, **SEGFORMER),
        *pictures(32, grows=8),
    ),
    "qwen2": Case(
        partial(DecoderStep, "Qwen2ForCausalLM", (), vocab_size=50, num_key_value_heads=2, **TINY),
        step,
        {"ids": SEQUENCE, "mask": {0: "batch", 1: "total"}}
        | {f"past{at}": {0: "batch", 2: "past"} for at in range(4)},
    ),
    "t5": text("T5EncoderModel", d_model=16, d_kv=4, d_ff=32, num_layers=2, num_heads=4, **EAGER),
    "bert": text("BertModel", **TINY),
    "convnext": Case(
        vision("ConvNextModel", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
        *pictures(32, grows=8),
    ),
    "vit": Case(
        vision("ViTForImageClassification", image_size=16, patch_size=4, **TINY), *pictures(16)
    ),
    "swin": Case(vision("SwinModel", **SWIN, **EAGER), *pictures(32)),
}


def export(name: str, exporter: str, shapes: str, path: Path) -> None:
    """Write the model at the exporter's defaults, and its sample inputs beside it."""
    torch.manual_seed(0)
    case = CASES[name]
    model, feeds = (
        case.model().eval(),
        [case.feed(size) for size in range(1 + (shapes == "dynamic"))],
    )
    for weight in model.parameters():  # A trained model has no all-zero biases to drop.
        weight.data += 0.05 * torch.randn_like(weight)
    how: dict[str, Any] = {"dynamo": exporter == "dy", "input_names": list(feeds[0])}
    if shapes == "dynamic" and exporter == "dy":
        how["dynamic_shapes"] = torch.export.ShapesCollection()
        for key, axes in case.axes.items():
            how["dynamic_shapes"][feeds[0][key]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        how["dynamic_shapes"] = how["dynamic_shapes"].dynamic_shapes(
            model, tuple(feeds[0].values())
        )
    elif shapes == "dynamic":
        how["dynamic_axes"] = case.axes
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, tuple(feeds[0].values()), path, external_data=False, **how)
    for at, feed in enumerate(feeds):
        np.savez(path.with_suffix(f".feed{at}.npz"), **{key: x.numpy() for key, x in feed.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - CASES.keys()):
        parser.error(f"there is no model {unknown[0]!r}")
    options.folder.mkdir(parents=True, exist_ok=True)
    # Dynamic first: once an LSTM has been exported pinned, torch 2.13 pins its length again.
    for parts in itertools.product(options.names or CASES, ("ts", "dy"), ("dynamic", "pinned")):
        if not (path := options.folder / f"{'-'.join(parts)}.onnx").exists():
            export(*parts, path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
