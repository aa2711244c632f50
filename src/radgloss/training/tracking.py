"""Logs a run's losses to TensorBoard or MLflow, through Accelerate's trackers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from radgloss.errors import UsageError, require_extra

TRACKERS = ("tensorboard", "mlflow")


def check_trackers(names: Sequence[str]) -> None:
    if unknown := set(names) - set(TRACKERS):
        raise UsageError(f"runs are logged with {' or '.join(TRACKERS)}, not {min(unknown)!r}")
    require_extra("tracking", "Logging a run", *names)


def _flat(fields: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        yield from _flat(value, f"{above}{key}.") if isinstance(value, dict) else [(above + key, str(value))]


@contextmanager
def tracking(names: Sequence[str], folder: Path, run: str, fields: Mapping[str, Any]) -> Iterator[Any]:
    """Yields a function of values and their step. MLflow logs wherever its own settings say."""
    trackers = []
    with ExitStack() as stack:
        for name in names:
            from accelerate import PartialState
            from accelerate.tracking import MLflowTracker, TensorBoardTracker

            PartialState()  # their messages need it
            logging.getLogger("alembic").setLevel(logging.WARNING)
            tracker = (
                TensorBoardTracker(run, folder) if name == "tensorboard" else MLflowTracker("radgloss", run_name=run)
            )
            tracker.start()
            stack.callback(tracker.finish)
            tracker.store_init_configuration(dict(_flat(fields)))
            trackers.append(tracker)
        yield lambda values, step: [tracker.log(values, step) for tracker in trackers]
