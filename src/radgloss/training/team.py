"""The processes that train together, under `accelerate launch` or `torchrun`. Alone, a process is a team of one."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from radgloss.hardware import choose_device


class Team:
    def __init__(self, device: str = "auto") -> None:
        self.device, self.rank, self.size = choose_device(device), 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            from accelerate import PartialState

            self._state = PartialState(cpu=self.device.type == "cpu")
            self.rank, self.size = self._state.process_index, self._state.num_processes
            self.device = self._state.device if self.device.type == "cuda" else self.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        if self.size > 1:
            self._state.wait_for_everyone()

    def leaders[T](self, value: T) -> T:
        if self.size == 1:
            return value
        from accelerate.utils import broadcast_object_list

        return broadcast_object_list([value])[0]

    def copy_leaders(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            shared = tensor.detach().contiguous()
            torch.distributed.broadcast(shared, 0)
            tensor.detach().copy_(shared)

    def add_up(self, weights: Sequence[nn.Parameter], loss: Tensor) -> Tensor:
        """Sums the gradients over the team, and returns the summed loss."""
        if self.size == 1:
            return loss
        from accelerate.utils import reduce

        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        total = reduce(torch.cat([*(each.flatten() for each in gradients), loss.detach()[None]]), "sum")
        for weight, gradient, part in zip(
            weights, gradients, total[:-1].split([*map(torch.numel, weights)]), strict=True
        ):
            weight.grad = gradient.copy_(part.view(weight.shape))
        return total[-1]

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
