"""How a model bears altered images: python -m benchmarks.robustness ROCO_MINI [SPLIT] [MODEL]

The alterations are written apart from training's augmentation, so that a model cannot pass by knowing them.
"""

import io
import sys

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import radgloss
from radgloss.cases.reader import read_image
from radgloss.datasets.layouts import read_corpus
from radgloss.neighbours.duplicates import likeness
from radgloss.ontology.concepts import CT, MODALITIES, MRI, modality_of
from radgloss.preprocessing.signature import signature

_CORNERS = {
    "la": "ANONYMOUS\nID 0048213\n061Y F\nSe: 4  Im: 57/212",
    "ra": "RADIOLOGY\n2019-03-14\n09:41:07",
    "ld": "Thk 2.5 mm\nLoc -132.5\nFOV 360",
    "rd": "W 400  L 40\nZoom 100%",
}


def with_margins(image, share=0.5):
    return ImageOps.expand(image, round(share * max(image.size)))


def with_text(image):
    image = ImageOps.pad(image, (512, 512))
    for anchor, text in _CORNERS.items():
        place = 6 if anchor[0] == "l" else 506, 6 if anchor[1] == "a" else 506
        ImageDraw.Draw(image).multiline_text(place, text, "white", anchor=anchor, font_size=15)
    return image


def windowed(image, black, white):
    return image.point(lambda value: min(255, max(0, round((value - black) * 255 / (white - black)))))


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return file.getvalue()


CLINICAL = {
    "Unchanged": lambda image: image,
    "Burned-in text": with_text,
    "Wide black margins": with_margins,
    "Margins and text": lambda image: with_text(with_margins(image, 0.25)),
    "A narrow window": lambda image: windowed(image, 60, 180),
    "A wide window": lambda image: windowed(image, -120, 400),
    "A bright window": lambda image: windowed(image, 0, 140),
}
HARMLESS = {
    "A white border": lambda image: ImageOps.expand(image, 30, "white"),
    "Half the size": lambda image: ImageOps.scale(image, 0.5),
    "JPEG at quality 60": recompressed,
}


def concepts(model, images):
    return [{concept.cui for concept in each.concepts} for each in model.describe(images, only="concepts")]


def right_modality(model, images, modalities):
    """Outside the domain counts as wrong."""
    pairs = zip(concepts(model, images), modalities, strict=True)
    return np.mean([found & MODALITIES.keys() == {true} for found, true in pairs])


def found_as_duplicates(images, alter):
    pairs = ([signature(read_image(each).pixels) for each in (image, alter(image))] for image in images)
    return np.mean([likeness(original[None], copy[None]) > 0 for original, copy in pairs])


def main(mini, split="test", name=None):
    model, examples = radgloss.load(name), read_corpus(mini).splits[split]
    images = [Image.open(example.image.path).convert("RGB") for example in examples]
    modalities = [modality_of(example.cuis) for example in examples]
    slices = [at for at, modality in enumerate(modalities) if modality in (CT, MRI)]
    print(f"| {len(slices)} CT and MR slices | Exactly the right modality |\n|---|---|")
    for title, alter in CLINICAL.items():
        share = right_modality(model, [alter(images[at]) for at in slices], [modalities[at] for at in slices])
        print(f"| {title} | {share:.1%} |")
    print(f"\n| All {len(images)} images | The very same concepts | F1 against the original's | Found as a duplicate |")
    print("|---|---|---|---|")
    before = concepts(model, images)
    for title, alter in HARMLESS.items():
        pairs = list(zip(before, concepts(model, list(map(alter, images))), strict=True))
        f1 = np.mean([2 * len(old & new) / (len(old) + len(new)) if old | new else 1 for old, new in pairs])
        same = np.mean([old == new for old, new in pairs])
        print(f"| {title} | {same:.1%} | {f1:.3f} | {found_as_duplicates(images, alter):.1%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
