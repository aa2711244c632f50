"""The part of a module that training changes."""

from torch import Tensor, nn


def trained_state(module: nn.Module) -> dict[str, Tensor]:
    """Its state without frozen weights, which may be billions, and with tied weights once."""
    trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
    left_out = {name for name, _ in module.named_parameters(remove_duplicate=False)} - trained
    return {name: value for name, value in module.state_dict().items() if name not in left_out}


def restore(module: nn.Module, state: dict[str, Tensor]) -> None:
    if state.keys() != trained_state(module).keys():
        raise KeyError("the saved weights are not those of this network")
    module.load_state_dict(state, strict=False)
