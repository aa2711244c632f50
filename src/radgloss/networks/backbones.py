"""Any timm, transformers or open_clip vision network, behind one interface."""

import inspect
import json
import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from radgloss.errors import UsageError
from radgloss.networks.pretrained import loading, quietly, refuse_missing_folder, text_vectors
from radgloss.networks.specs import EncoderSpec

Architecture = dict[str, Any]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Backbone(nn.Module):
    """`forward` gives a summary token (or None) and a grid of features: batch x rows x columns x width.

    Given the `architecture` that an earlier one recorded, a backbone is built offline, with weights yet to be loaded.
    """

    network: Any
    architecture: Architecture
    mean_and_std: Any = IMAGENET

    def stages(self) -> list[nn.Module]:
        return repeated_blocks(self.network)


def repeated_blocks(network: nn.Module) -> list[nn.Module]:
    """First to last."""
    lists = (module for module in network.modules() if isinstance(module, nn.ModuleList | nn.Sequential))
    return list(max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters())))


def _split_tokens(tokens: Tensor) -> tuple[Tensor | None, Tensor]:
    side = math.isqrt(int(tokens.shape[1]))
    prefix = int(tokens.shape[1]) - side * side
    return tokens[:, 0] if prefix else None, tokens[:, prefix:].unflatten(1, (side, side))


class TimmBackbone(Backbone):
    def __init__(self, spec: EncoderSpec, architecture: Architecture | None) -> None:
        import timm

        super().__init__()
        name = architecture["name"] if architecture else spec.name.removeprefix("timm/")
        options = {**spec.options, "pretrained": spec.pretrained and not architecture, "num_classes": 0}
        try:
            self.network = timm.create_model(name, img_size=spec.size, **options)
        except TypeError:  # convolutional networks take any size, and no such argument
            self.network = timm.create_model(name, **options)
        if spec.blocks:
            self.network.blocks = self.network.blocks[: spec.blocks]
        recipe = self.network.pretrained_cfg
        self.architecture, self.mean_and_std = {"name": recipe["architecture"]}, (recipe["mean"], recipe["std"])

    def forward(self, images: Tensor) -> tuple[Tensor | None, Tensor]:
        features = self.network.forward_features(images)
        if features.ndim == 3:
            return _split_tokens(features)
        return None, features if getattr(self.network, "output_fmt", "") == "NHWC" else features.permute(0, 2, 3, 1)


class TransformersBackbone(Backbone):
    def __init__(self, spec: EncoderSpec, architecture: Architecture | None) -> None:
        from transformers import AutoConfig, AutoModel
        from transformers.image_processing_base import ImageProcessingMixin

        super().__init__()
        options = {"dtype": torch.float32, "trust_remote_code": False}
        if architecture:
            network = AutoModel.from_config(AutoConfig.for_model(**architecture), **options)
        else:
            config = AutoConfig.from_pretrained(spec.name, trust_remote_code=False, **spec.options)
            if spec.pretrained:
                network = AutoModel.from_pretrained(spec.name, config=config, **options)
            else:
                network = AutoModel.from_config(config, **options)
            processor = ImageProcessingMixin.get_image_processor_dict(spec.name)[0]
            self.mean_and_std = processor.get("image_mean", IMAGENET[0]), processor.get("image_std", IMAGENET[1])
        self.architecture = json.loads(network.config.to_json_string())
        self.network = getattr(network, "vision_model", network)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> tuple[Tensor | None, Tensor]:
        outputs = self.network(pixel_values=images, **self.arguments)
        if (features := outputs.last_hidden_state).ndim == 4:
            return None, features.permute(0, 2, 3, 1)
        summary, grid = _split_tokens(features)
        return outputs.get("pooler_output") if summary is None else summary, grid  # SigLIP pools by attention


def _open_clip_name(spec: EncoderSpec) -> str:
    return spec.name.removeprefix("open_clip/").partition("@")[0]


def _open_clip_model(spec: EncoderSpec) -> Any:
    import open_clip

    tag = (spec.name.partition("@")[2] or None) if spec.pretrained else None
    weights = {"load_weights": spec.pretrained, "require_pretrained": spec.pretrained}
    return open_clip.create_model(_open_clip_name(spec), pretrained=tag, **weights)


def text_direction(spec: EncoderSpec, name: str) -> np.ndarray:
    """Where a concept's name points in an image-text model's image space, away from radiology in general."""
    texts = [f"a radiology image of {name}", "a radiology image"]
    with torch.no_grad():
        if spec.name.startswith("open_clip/"):
            import open_clip

            prompts = open_clip.get_tokenizer(_open_clip_name(spec))(texts)
            named, general = _open_clip_model(spec).eval().encode_text(prompts, normalize=True)
        else:
            from transformers import AutoModel, AutoTokenizer

            with loading(spec.name):
                network, tokenizer = AutoModel.from_pretrained(spec.name), AutoTokenizer.from_pretrained(spec.name)
            named, general = text_vectors(network, tokenizer, texts)
    return (named - general).numpy()


class ClipBackbone(Backbone):
    """Its summary is the projected embedding, which shares a space with the model's text side."""

    def __init__(self, spec: EncoderSpec, architecture: Architecture | None) -> None:
        import open_clip

        super().__init__()
        if architecture:
            no_text = {"width": 1, "heads": 1, "layers": 1, "vocab_size": 2}
            self.network = open_clip.CLIP(**architecture, text_cfg=no_text).visual
        else:
            self.network = _open_clip_model(spec).visual
            self.mean_and_std = self.network.preprocess_cfg["mean"], self.network.preprocess_cfg["std"]
            config = open_clip.get_model_config(_open_clip_name(spec))
            architecture = {key: config[key] for key in ("embed_dim", "vision_cfg", "quick_gelu") if key in config}
            architecture["vision_cfg"]["timm_model_pretrained"] = False
        self.architecture = architecture

    def forward(self, images: Tensor) -> tuple[Tensor | None, Tensor]:
        outputs = self.network.forward_intermediates(images, indices=1)
        return outputs["image_features"], outputs["image_intermediates"][-1].permute(0, 2, 3, 1)


def build_backbone(spec: EncoderSpec, architecture: Architecture | None) -> Backbone:
    library = {"timm": TimmBackbone, "open_clip": ClipBackbone}.get(spec.name.partition("/")[0], TransformersBackbone)
    if spec.blocks and library is not TimmBackbone:
        raise UsageError("encoder.blocks works only with timm's vision transformers")
    if architecture is None:
        refuse_missing_folder(spec.name)
    try:
        with quietly() if library is TransformersBackbone else nullcontext():
            return library(spec, architecture)
    except Exception as error:  # three libraries and the hub each have their own kinds
        raise UsageError(f"encoder {spec.name} cannot be loaded: {' '.join(str(error).split())[:300]}") from error
