"""Spreads the batches of a run over a Ray cluster. The rows come back in order, each exactly once."""

import atexit
import logging
import os
import pickle
import secrets
import shutil
import site
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radgloss.cases.series import CaseFiles
from radgloss.errors import InputError, RadglossError, require_extra
from radgloss.models.options import Options
from radgloss.schema import Description
from radgloss.threads import CORES

_BATCHES_A_TASK = 4
_RETRIES = 5
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


class _Worker:
    def __init__(self, load: Callable[[], Any], fingerprint: str, options: Options, directory: str) -> None:
        with suppress(OSError):  # relative paths work where the machines share this folder
            os.chdir(directory)
        self._model, self._options = load(), options
        if self._model.fingerprint != fingerprint:
            raise InputError(f"{self._model.folder.path}: this worker has another model there")

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return {"descriptions": pickle.dumps(self._model.describe_batch(pickle.loads(row["cases"]), self._options))}


def _start_local(ray: Any) -> None:
    """Even with reporting off, a cluster asks the clouds' metadata services where it runs, unless it finds a cluster
    launcher's file in its home folder. So it is given a home of its own, which has one. Workers get the real one.
    """
    real = {name: os.environ.get(name, str(Path.home())) for name in ("HOME", "USERPROFILE")}
    atexit.register(shutil.rmtree, home := tempfile.mkdtemp(), ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    os.environ.update(dict.fromkeys(real, home), PYTHONUSERBASE=site.getuserbase())
    try:
        ray.init("local", num_cpus=CORES, include_dashboard=False, runtime_env={"env_vars": real}, **_QUIET)
    finally:
        os.environ.update(real)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if address == "local":  # on loopback, and closed to this machine's other users
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
    import ray.data

    # Ray 2.64 is to drop the cap on retries. Without one, a file that kills its worker would be tried for ever.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    if ray.is_initialized():
        yield ray
        return
    try:
        _start_local(ray) if address == "local" else ray.init(address, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise RadglossError(f"{address}: no Ray cluster answers ({error})") from None
    try:
        yield ray
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class Cluster:
    address: str
    load: Callable[[], Any]  # called in each worker
    on_gpus: bool

    def __post_init__(self) -> None:
        require_extra("ray", "--ray", "ray")

    def describe(
        self, batches: Iterable[list[CaseFiles]], fingerprint: str, options: Options
    ) -> Iterator[list[Description | None]]:
        """A worker takes one core, or one GPU. The work of one that dies is done again."""
        rows = [{"cases": pickle.dumps(batch)} for batch in batches]
        with _connected(self.address) as ray:
            context = ray.data.DataContext.get_current()
            context.execution_options.preserve_order, context.enable_progress_bars = True, False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            tasks = -(-len(rows) // _BATCHES_A_TASK)
            workers = min(tasks, int(ray.cluster_resources().get("GPU" if self.on_gpus else "CPU", 0)))
            if not workers:
                raise RadglossError(f"{self.address}: the cluster has no {'GPU' if self.on_gpus else 'CPU'}")
            one_core = {"num_cpus": 1, "runtime_env": {"env_vars": {"RADGLOSS_THREADS": "1"}}}
            results = ray.data.from_items(rows, override_num_blocks=tasks).map(
                _Worker,
                fn_constructor_args=(self.load, fingerprint, options, os.getcwd()),
                compute=ray.data.ActorPoolStrategy(size=workers),
                max_task_retries=_RETRIES,
                **({"num_gpus": 1} if self.on_gpus else one_core),
            )
            try:
                yield from (pickle.loads(row["descriptions"]) for row in results.iter_rows())
            except ray.exceptions.RayError as error:
                raise RadglossError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}") from error
