"""The papers' best systems in plain PyTorch: eager, float32, batches of 16, Pillow decoding in the main process.

Their speed does not depend on their weights, so those are random. Start-up is left out.
"""

from functools import cache

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch import nn

from benchmarks.timing import call

BATCH = 16
CONCEPTS = 1200
STEPS = 7  # of training, whose median is taken; the first few are slow on both sides


def load(files, size):
    pixels = np.stack(
        [Image.open(file).convert("RGB").resize((size, size), Image.Resampling.BILINEAR) for file in files]
    )
    return (torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255 - 0.45) / 0.225


class GeM(nn.Module):
    def __init__(self):
        super().__init__()
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, grid):
        return grid.clamp(min=1e-6).pow(self.power).mean((2, 3)).pow(1 / self.power)


def efficientnet():
    hidden = [nn.Linear(1280, 512), nn.ReLU(), nn.Dropout(0.3), nn.Linear(512, 256), nn.ReLU(), nn.Dropout(0.3)]
    backbone = timm.create_model("efficientnet_b0", num_classes=0, global_pool="")
    return nn.Sequential(backbone, GeM(), *hidden, nn.Linear(256, CONCEPTS))


def classifier(name):
    return efficientnet() if name == "efficientnet_b0" else timm.create_model(name, num_classes=CONCEPTS)


def _seconds_an_image(predict, files):
    with torch.no_grad():
        predict(files[-2:])
        return call(lambda: [predict(files[at : at + BATCH]) for at in range(0, len(files), BATCH)]).seconds / len(
            files
        )


@cache
def union_seconds(files):
    """DeepLens: EfficientNet-B0 or DenseNet-121, each decoding for itself."""
    first, second = classifier("efficientnet_b0").eval(), classifier("densenet121").eval()
    return _seconds_an_image(lambda batch: (first(load(batch, 224)) > 0) | (second(load(batch, 128)) > 0), files)


def _captioner():
    shape = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
    sides = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in shape.items()}
    bart = transformers.BartForConditionalGeneration(transformers.BartConfig(d_model=768, **sides)).eval()
    return transformers.ViTModel(transformers.ViTConfig()).eval(), nn.Linear(768, 768), bart


def captioner_training_seconds(files):
    """For each image of one step, which reruns the frozen ViT."""
    vit, project, bart = _captioner()
    optimiser = torch.optim.Adam([*project.parameters(), *bart.train().parameters()], 1e-4)

    def step():
        with torch.no_grad():
            tokens = vit(load(files, 224)).last_hidden_state
        optimiser.zero_grad()
        bart(inputs_embeds=project(tokens), labels=torch.full((len(files), 24), 9)).loss.backward()
        optimiser.step()

    return min(call(step).seconds for _ in range(2)) / len(files)


@cache
def captioner_seconds(files):
    """DarkCow: ViT-B/16 into BART-base, four beams, 24 tokens."""
    vit, project, bart = _captioner()
    search = {
        "num_beams": 4,
        "length_penalty": 1.5,
        "no_repeat_ngram_size": 3,
        "min_new_tokens": 24,
        "max_new_tokens": 24,
    }
    return _seconds_an_image(
        lambda batch: bart.generate(inputs_embeds=project(vit(load(batch, 224)).last_hidden_state), **search), files
    )


def training_seconds(name, size, files):
    """For each image of one full fine-tuning step, from files."""
    network, truth = classifier(name).train(), torch.zeros(len(files), CONCEPTS)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)

    def step():
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(load(files, size)), truth).backward()
        optimiser.step()

    return call(step, repeats=STEPS).seconds / len(files)
