"""An image-text model, such as CLIP or SigLIP: unit vectors for pictures and for texts."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoProcessor

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source
from radgloss.errors import UsageError
from radgloss.evaluation.learned.backends import Backend, loading
from radgloss.networks.pretrained import text_vectors
from radgloss.progress import track
from radgloss.threads import batched, ordered_map


class ImageText:
    def __init__(self, model: str, backend: Backend) -> None:
        with loading(model):
            self._network = backend.prepare(AutoModel.from_pretrained(model, trust_remote_code=False))
            if not all(hasattr(self._network, f"get_{side}_features") for side in ("image", "text")):
                raise UsageError(f"{model}: is not an image-text model")
            self._processor, self._backend = AutoProcessor.from_pretrained(model, trust_remote_code=False), backend

    def _pixels(self, sources: list[Source]) -> dict[str, Tensor]:
        pictures = [Image.fromarray(read_image(source, None).pixels).convert("RGB") for source in sources]
        return self._processor.image_processor(pictures, return_tensors="pt").to(self._backend.device)

    def images(self, sources: Sequence[Source]) -> np.ndarray:
        batches = track(ordered_map(self._pixels, batched(sources, 32)), "Reading images", -(-len(sources) // 32))
        with self._backend.running():
            vectors = (self._network.get_image_features(**own).pooler_output.float() for own in batches)
            return np.concatenate([functional.normalize(own).cpu().numpy() for own in vectors])

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        batches = track(batched(distinct, 32), "Reading captions", -(-len(distinct) // 32))
        with self._backend.running():
            vectors = [text_vectors(self._network, self._processor.tokenizer, own).cpu().numpy() for own in batches]
        return np.concatenate(vectors)[[distinct[text] for text in texts]]
