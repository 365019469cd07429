"""What a method has learned, as named tensors, which is all that a model's file can hold."""

from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from gaittorch.runtime.errors import InputError

# How an attribute comes back from its tensor, by the word before the colon in its name.
_RESTORERS: dict[str, Any] = {
    "tensor": lambda tensor: tensor,
    "array": lambda tensor: tensor.cpu().numpy(),
    "number": lambda tensor: tensor.item(),
}
_MODES = "modules:training"  # Whether each part of a module was left in training mode.


def state_of(fitted: Any, unfitted: Any) -> dict[str, Tensor]:
    """The attributes that ``fit`` set, and a module's weights; or a class's own ``state_dict``."""
    attributes = dict(vars(fitted))
    if _is_plain_module(fitted):
        attributes = {name: attributes[name] for name in attributes.keys() - vars(Module()).keys()}
        modes = torch.tensor([module.training for module in fitted.modules()])
        state = {**fitted.state_dict(), _MODES: modes}
    elif hasattr(fitted, "state_dict"):
        return dict(fitted.state_dict())
    else:
        state = dict(attributes.pop("learned", {}))
    for name, value in attributes.items():
        if isinstance(value, Tensor):
            state[f"tensor:{name}"] = value.detach()
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            state[f"array:{name}"] = torch.from_numpy(value.copy())
        elif name in vars(unfitted) and _is_unchanged(value, vars(unfitted)[name]):
            continue
        elif isinstance(value, int | float | np.number):
            state[f"number:{name}"] = torch.from_numpy(np.array(value))
        else:
            raise InputError(
                f"fit left a {type(value).__name__} in {type(fitted).__name__}.{name}, and a model "
                "holds only tensors, arrays and numbers. Give the class its own state_dict() and "
                "load_state_dict()."
            )
    return state


def restore(method: Any, state: dict[str, Tensor]) -> None:
    """Make an unfitted method what it was when :func:`state_of` gave ``state``."""
    if hasattr(method, "state_dict") and not _is_plain_module(method):
        method.load_state_dict(state)
        return
    learned = {}
    for key, tensor in state.items():
        kind, _, name = key.partition(":")
        if kind in _RESTORERS and name:
            vars(method)[name] = _RESTORERS[kind](tensor)
        else:
            learned[key] = tensor
    if not _is_plain_module(method):
        method.learned = learned
        return
    if _MODES in learned:
        for module, training in zip(method.modules(), learned.pop(_MODES).tolist(), strict=False):
            module.training = training
    method.load_state_dict(learned)


def _is_plain_module(method: Any) -> bool:
    """Whether its ``state_dict`` is PyTorch's, which holds only parameters and buffers."""
    return getattr(type(method), "state_dict", None) is Module.state_dict


def _is_unchanged(value: object, before: object) -> bool:
    return value is before or joblib.hash(value) == joblib.hash(before)
