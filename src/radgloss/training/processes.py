"""The processes that train together, under `accelerate launch` or `torchrun`."""

import os
from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from radgloss.hardware import choose_device
from radgloss.networks.state import trained_state


class Processes:
    def __init__(self, device: str = "auto") -> None:
        self.device, self.rank, self.size = choose_device(device), 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            from accelerate import PartialState

            self._state = PartialState(cpu=self.device.type == "cpu")
            self.rank, self.size = self._state.process_index, self._state.num_processes
            self.device = self._state.device if self.device.type == "cuda" else self.device

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        if self.size > 1:
            self._state.wait_for_everyone()

    def broadcast[T](self, value: T) -> T:
        if self.size == 1:
            return value
        from accelerate.utils import broadcast_object_list

        return broadcast_object_list([value])[0]

    def averaging(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the processes. They all start from the first one's state."""
        if self.size == 1:
            return module
        for tensor in trained_state(module).values():  # sharded weights are frozen, and must be left alone
            tensor.copy_(self.broadcast(tensor.cpu()))
        return DistributedDataParallel(module, init_sync=False, broadcast_buffers=False, find_unused_parameters=True)

    def shard(self, blocks: Sequence[nn.Module]) -> None:
        """Each process keeps its part of every block's frozen weights, and gathers the rest as the block runs."""
        if self.size == 1:
            return
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh: Any = init_device_mesh(self.device.type, (self.size,))
        for block in blocks:
            trained = {weight for weight in block.parameters() if weight.requires_grad}
            fully_shard(block, mesh=mesh, reshard_after_forward=True, ignored_params=trained)
