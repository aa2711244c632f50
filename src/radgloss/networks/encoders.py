"""Any timm, transformers or open_clip vision network, behind one interface."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from radgloss.errors import UsageError
from radgloss.networks.specs import EncoderSpec

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Backbone(nn.Module):
    """`forward` gives a summary token (or None) and a grid of features: batch x rows x columns x width."""

    network: Any
    mean_and_std: Any

    def stages(self) -> list[nn.Module]:
        """The repeated blocks, first to last."""
        lists = (module for module in self.network.modules() if isinstance(module, nn.ModuleList | nn.Sequential))
        return list(max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters())))


def _split_tokens(tokens: Tensor) -> tuple[Tensor | None, Tensor]:
    side = math.isqrt(int(tokens.shape[1]))
    prefix = int(tokens.shape[1]) - side * side
    return tokens[:, 0] if prefix else None, tokens[:, prefix:].unflatten(1, (side, side))


class TimmBackbone(Backbone):
    def __init__(self, spec: EncoderSpec, pretrained: bool) -> None:
        import timm

        super().__init__()
        name = spec.name.removeprefix("timm/")
        options = {"pretrained": pretrained, "num_classes": 0, **spec.options}
        try:
            self.network = timm.create_model(name, img_size=spec.size, **options)
        except TypeError:  # convolutional networks take any size, and no such argument
            self.network = timm.create_model(name, **options)
        if spec.blocks:
            self.network.blocks = self.network.blocks[: spec.blocks]
        self.mean_and_std = self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"]

    def forward(self, images: Tensor) -> tuple[Tensor | None, Tensor]:
        features = self.network.forward_features(images)
        if features.ndim == 3:
            return _split_tokens(features)
        return None, features if getattr(self.network, "output_fmt", "") == "NHWC" else features.permute(0, 2, 3, 1)


class TransformersBackbone(Backbone):
    def __init__(self, spec: EncoderSpec, pretrained: bool) -> None:
        from transformers import AutoConfig, AutoModel
        from transformers.image_processing_base import ImageProcessingMixin

        super().__init__()
        if pretrained:
            network = AutoModel.from_pretrained(spec.name, use_safetensors=True, dtype=torch.float32, **spec.options)
        else:
            network = AutoModel.from_config(AutoConfig.from_pretrained(spec.name, **spec.options))
        self.network = getattr(network, "vision_model", network)
        processor = ImageProcessingMixin.get_image_processor_dict(spec.name)[0]
        self.mean_and_std = processor.get("image_mean", _IMAGENET[0]), processor.get("image_std", _IMAGENET[1])
        resizes = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> tuple[Tensor | None, Tensor]:
        features = self.network(pixel_values=images, **self.arguments).last_hidden_state
        return _split_tokens(features) if features.ndim == 3 else (None, features.permute(0, 2, 3, 1))


def _open_clip_model(spec: EncoderSpec, pretrained: bool) -> Any:
    import open_clip

    name, _, tag = spec.name.removeprefix("open_clip/").partition("@")
    return open_clip.create_model(
        name, pretrained=(tag or None) if pretrained else None, load_weights=pretrained, require_pretrained=pretrained
    )


def text_direction(spec: EncoderSpec, name: str) -> np.ndarray:
    """Where a concept's name points in an open_clip model's image space, away from radiology in general."""
    import open_clip

    tokenise = open_clip.get_tokenizer(spec.name.removeprefix("open_clip/").partition("@")[0])
    prompts = tokenise([f"a radiology image of {name}", "a radiology image"])
    with torch.no_grad():
        named, general = _open_clip_model(spec, spec.pretrained).eval().encode_text(prompts, normalize=True)
    return (named - general).numpy()


class ClipBackbone(Backbone):
    """Its summary is the projected embedding, which shares a space with the model's text side."""

    def __init__(self, spec: EncoderSpec, pretrained: bool) -> None:
        super().__init__()
        self.network = _open_clip_model(spec, pretrained).visual
        self.mean_and_std = self.network.preprocess_cfg["mean"], self.network.preprocess_cfg["std"]

    def forward(self, images: Tensor) -> tuple[Tensor | None, Tensor]:
        outputs = self.network.forward_intermediates(images, indices=1)
        return outputs["image_features"], outputs["image_intermediates"][-1].permute(0, 2, 3, 1)


def _backbone(spec: EncoderSpec, pretrained: bool) -> Backbone:
    library = {"timm": TimmBackbone, "open_clip": ClipBackbone}.get(spec.name.partition("/")[0], TransformersBackbone)
    if spec.blocks and library is not TimmBackbone:
        raise UsageError("encoder.blocks works only with timm's vision transformers")
    try:
        return library(spec, pretrained)
    except Exception as error:  # three libraries and the hub each have their own kinds
        raise UsageError(f"encoder {spec.name} cannot be loaded: {' '.join(str(error).split())[:300]}") from error


def _mean(grid: Tensor) -> Tensor:
    return grid.mean((1, 2), keepdim=True)


def _mean_without_each_cell(grid: Tensor) -> Tensor:
    return (grid.sum((1, 2), keepdim=True) - grid) / max(1, grid.shape[1] * grid.shape[2] - 1)


class Encoder(nn.Module):
    """Square 8-bit RGB pixels in, one vector an image out."""

    mean: Tensor
    scale: Tensor

    def __init__(self, spec: EncoderSpec, load_weights: bool = True) -> None:
        super().__init__()
        self.pooling = spec.pooling
        self.backbone = _backbone(spec, load_weights and spec.pretrained)
        mean, std = (torch.tensor(values).float() * 255 for values in self.backbone.mean_and_std)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", 1 / std)
        self.gem_power = nn.Parameter(torch.tensor(3.0)) if spec.pooling == "gem" else None
        with torch.no_grad():
            self.width = int(self.eval()(torch.zeros(1, spec.size, spec.size, 3, dtype=torch.uint8)).shape[1])

    def features(self, pixels: Tensor) -> tuple[Tensor | None, Tensor]:
        # The permuted view is channels-last in memory, which is what convolutions run fastest on.
        return self.backbone(((pixels.float() - self.mean) * self.scale).permute(0, 3, 1, 2))

    def pool(self, summary: Tensor | None, grid: Tensor, average: Callable[[Tensor], Tensor] = _mean) -> Tensor:
        if self.gem_power is not None:
            return average(grid.float().clamp(min=1e-6).pow(self.gem_power)).pow(1 / self.gem_power)
        mean = average(grid.float())
        if self.pooling == "mean":
            return mean
        if summary is None:
            raise UsageError(f"this encoder has no class token, so encoder.pooling cannot be {self.pooling}; use mean")
        summary = summary.float()[:, None, None].expand(-1, mean.shape[1], mean.shape[2], -1)
        return summary if self.pooling == "cls" else torch.cat([summary, mean], 3)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pool(*self.features(pixels))[:, 0, 0]

    def tune_last(self, blocks: int) -> None:
        """Freezes all that comes before the last few blocks."""
        first = next(self.backbone.stages()[-blocks:][0].parameters())
        tuned = False
        for weight in self.backbone.parameters():
            tuned = tuned or weight is first
            weight.requires_grad_(tuned)


class EncoderGraph(nn.Module):
    """What is exported: the pooled vector, and for heat maps that vector without each cell of the grid."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        summary, grid = self.encoder.features(pixels)
        return {
            "features": self.encoder.pool(summary, grid)[:, 0, 0],
            "without_cell": self.encoder.pool(summary, grid, _mean_without_each_cell),
        }
