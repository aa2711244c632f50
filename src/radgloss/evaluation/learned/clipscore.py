"""CLIPScore and RefCLIPScore (Hessel et al., 2021)."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import AutoProcessor, CLIPModel

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source
from radgloss.evaluation.learned.backends import Backend, loading
from radgloss.progress import track
from radgloss.threads import batched, ordered_map

PROMPT = "A photo depicts "


def clip_scores(
    predicted: Sequence[str], references: Sequence[str], images: Sequence[Source], model: str, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    with loading(model):
        network, processor = backend.prepare(CLIPModel.from_pretrained(model)), AutoProcessor.from_pretrained(model)

    def pixels(sources: list[Source]) -> Tensor:
        pictures = [Image.fromarray(read_image(source, None).pixels).convert("RGB") for source in sources]
        return processor.image_processor(pictures, return_tensors="pt")["pixel_values"]

    def embed(texts: list[str]) -> Tensor:
        limit = network.config.text_config.max_position_embeddings
        tokens = processor.tokenizer(
            [PROMPT + text for text in texts], padding=True, truncation=True, max_length=limit, return_tensors="pt"
        )
        return network.get_text_features(**tokens.to(backend.device)).pooler_output.float()

    cosines = []
    batches = zip(
        ordered_map(pixels, batched(images, 32)), batched(predicted, 32), batched(references, 32), strict=True
    )
    with backend.running():
        for pictures, mine, theirs in track(batches, "CLIPScore", -(-len(images) // 32)):
            seen = network.get_image_features(pictures.to(backend.device)).pooler_output.float()
            written = embed(mine)
            cosines.append(
                torch.stack([functional.cosine_similarity(written, other) for other in (seen, embed(theirs))])
            )
    to_image, to_reference = torch.cat(cosines, 1).clamp(min=0).cpu().numpy() * [
        bool(text.strip()) for text in predicted
    ]
    score = 2.5 * to_image
    return score, 2 * score * to_reference / np.maximum(score + to_reference, 1e-12)
