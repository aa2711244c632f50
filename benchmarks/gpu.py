"""Describing and training on a GPU, beside plain PyTorch on the same one. The weights are random."""

import json

import timm
import torch
from torch.utils.data import DataLoader

import radgloss
from benchmarks import baselines
from benchmarks.timing import Result, Timing, call
from radgloss.datasets.layouts import read_corpus
from radgloss.threads import WORKERS, batched

FILES, PLAIN_FILES = 7840, 1600
NETWORKS = {"efficientnet-b0": "efficientnet_b0", "vit-b16-mixed": "vit_base_patch16_224"}


def _plain_seconds(name, files, train, tuned):
    """For one image. `tuned` adds loader workers, bfloat16 and, to describe, batches of 64."""
    network = timm.create_model(name, num_classes=baselines.CONCEPTS).cuda().train(train)
    optimiser, size = torch.optim.Adam(network.parameters()), 64 if tuned and not train else baselines.BATCH
    loader = DataLoader(
        list(batched(files, size)),
        None,
        num_workers=WORKERS * tuned,
        collate_fn=lambda own: baselines.load(own, 224),
        pin_memory=tuned,
        persistent_workers=tuned,
        multiprocessing_context="fork" if tuned else None,
    )

    def run():
        for pixels in loader:
            with torch.set_grad_enabled(train), torch.autocast("cuda", torch.bfloat16, tuned):
                logits = network(pixels.cuda()).float()
            if train:
                optimiser.zero_grad()
                torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits)).backward()
                optimiser.step()
            logits.detach().cpu()

    run()
    return call(run).seconds / len(files)


def measure(workspace):
    mini = workspace.data / "roco-mini"
    train, figures = [each.image.path for each in read_corpus(mini).splits["train"]], workspace.figures(FILES)
    for preset, name in NETWORKS.items():
        changes = {"encoder": {"name": f"timm/{name}", "pretrained": False}, "may_borrow_domain_check": False}
        radgloss.train(mini, out := workspace.scratch / preset, preset, changes | {"tuning.schedule.epochs": 2})
        epoch = Timing(json.loads((out / "training.json").read_text())["curves"]["Encoder"][-1]["seconds"])
        model = radgloss.load(out, "cuda")
        list(model.describe(workspace.figures(PLAIN_FILES)))
        timing = call(lambda model=model: list(model.describe(figures)))
        for tuned, title in enumerate(("plain PyTorch", "with workers and bfloat16")):
            plain = _plain_seconds(name, train[:PLAIN_FILES], True, bool(tuned)) * len(train)
            yield Result(f"An epoch of `{preset}`, with its validation", epoch, title, plain, len(train))
            plain = _plain_seconds(name, sorted(figures.iterdir())[:PLAIN_FILES], False, bool(tuned)) * FILES
            yield Result(f"`{preset}` describes {FILES:,} files, once loaded", timing, title, plain, FILES)
