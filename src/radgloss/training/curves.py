"""A training run's loss curves, as an SVG picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path


def write_curves(folder: Path, curves: Mapping[str, Sequence[Mapping[str, float]]]) -> None:
    """One panel a stage, with train and valid loss by epoch."""
    parts = []
    for panel, (stage, history) in enumerate(curves.items()):
        losses = [row[name] for row in history for name in ("train-loss", "loss")]
        low, high, left = min(losses), max(losses), 20 + 320 * panel
        parts.append(f'<text x="{left}" y="20">{stage}: loss {high:.3g} to {low:.3g} in {len(history)} epochs</text>')
        for name, label, colour, offset in (("train-loss", "train", "#889", 0), ("loss", "valid", "#0b6e8a", 50)):
            places = (
                (at / max(1, len(history) - 1), (row[name] - low) / (high - low or 1)) for at, row in enumerate(history)
            )
            points = " ".join(f"{left + 280 * x:.1f},{200 - 160 * y:.1f}" for x, y in places)
            parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
            parts.append(f'<text x="{left + offset}" y="225" fill="{colour}">{label}</text>')
    size = f'width="{320 * len(curves) + 20}" height="240" font-family="sans-serif" font-size="13"'
    (folder / "curves.svg").write_text(f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(parts)}</svg>\n')
