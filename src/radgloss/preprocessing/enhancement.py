"""The DarkCow paper's denoising and six-step enhancement."""

import cv2
import numpy as np

from radgloss.preprocessing.borders import to_grey


def denoise(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (9, 9), 10)


def enhancement_stages(pixels: np.ndarray) -> dict[str, np.ndarray]:
    """Each stage as an 8-bit grey image, the first four brightened so that they show. The last is the result."""
    grey = to_grey(pixels)
    laplacian = -cv2.Laplacian(grey, cv2.CV_32F, ksize=1)  # positive on peaks, so that adding it sharpens
    sobel = cv2.magnitude(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1)).clip(0, 255)
    smoothed = cv2.blur(sobel, (3, 3))
    product = laplacian * smoothed / 255
    sharpened = (grey + product).clip(0, 255).round().astype(np.uint8)
    stages = {"laplacian": laplacian, "sobel": sobel, "mean": smoothed, "product": product}
    return {
        name: cv2.convertScaleAbs(stage, alpha=255 / (float(abs(stage).max()) or 1)) for name, stage in stages.items()
    } | {
        "addition": sharpened,
        "equalisation": cv2.equalizeHist(sharpened),
    }


def enhance(pixels: np.ndarray) -> np.ndarray:
    return enhancement_stages(pixels)["equalisation"]
