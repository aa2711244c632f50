"""How like the training images an image is. It stands for the off-topic pictures that the domain head never met."""

import torch
from torch import Tensor, nn

_SHRINKAGE = 0.3  # of the covariance, in units of its mean variance
_WEIGHT = 0.5  # each cue's spread, as a share of the domain logit's


class Typicality(nn.Module):
    """Two cues: a short Mahalanobis distance to the training images, and a sure best concept. It is 0 until fitted."""

    whitening: Tensor
    typical: Tensor
    weights: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, shape in (("whitening", (width, width)), ("typical", (2,)), ("weights", (2,))):
            self.register_buffer(name, torch.zeros(shape))

    def _cues(self, outputs: dict[str, Tensor]) -> Tensor:
        distance = ((outputs["embedding"] @ self.whitening).square().sum(1) + 1e-6).log()
        confidence = outputs["concepts"].amax(1) if "concepts" in outputs else torch.zeros_like(distance)
        return torch.stack([-distance, confidence], 1)

    def fit(self, train_embeddings: Tensor, valid_outputs: dict[str, Tensor]) -> None:
        covariance = train_embeddings.T.cov().double()
        covariance += (_SHRINKAGE * covariance.diagonal().mean() + 1e-6) * torch.eye(len(covariance))
        self.whitening.copy_(torch.linalg.cholesky(covariance.inverse()))
        cues = self._cues(valid_outputs)
        self.typical.copy_(cues.median(0).values)
        self.weights.copy_(
            _WEIGHT * valid_outputs["domain"].std(correction=0) / cues.std(0, correction=0).clamp(min=0.1)
        )

    def forward(self, outputs: dict[str, Tensor]) -> Tensor:
        return ((self._cues(outputs) - self.typical) * self.weights).sum(1, keepdim=True)
