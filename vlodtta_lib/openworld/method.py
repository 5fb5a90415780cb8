"""A `Method` holds settings, and a `Learner` holds that method's state on one stream."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.filtering import Criterion
from vlodtta_lib.validation import PositiveInt

UNKNOWN = -1


@dataclass(frozen=True)
class Prediction:
    """A method's output for B images.

    Attributes:
        labels: [B] class indices, -1 for unknown.
        scores: [B], higher for images that are more likely to be known.
        extras: Always `label_if_accepted` [B], the best class. On request, whichever of these the method
            has: `source_score`, `clip_score`, `fused_score` [B]; `features` [B, d]; `clip_features` [B, D];
            `source_logits`, `product_logits` [B, K]; and `prototypes` [K, d] after the batch.
        probabilities: [B], the calibrated probability of being known, or None if the method has none.
    """

    labels: np.ndarray
    scores: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    probabilities: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        accepted: Tensor,
        logits: Tensor,
        scores: Tensor,
        probabilities: Tensor | None = None,
        **extras: Tensor,
    ) -> "Prediction":
        """Eq. 1 and 3: an accepted image gets its best class, and any other gets -1.

        Args:
            accepted: [B] mask of the images that pass the filter.
            logits: [B, K] class logits.
            scores: [B] filter scores.
            probabilities: [B] calibrated probabilities of being known, if the method has them.
            **extras: Tensors for `extras`.

        Returns:
            The prediction, as NumPy arrays.

        Example:
            Prediction.of(scores > 0.5, logits, scores)
        """
        best_class = logits.argmax(dim=1)
        extras = {"label_if_accepted": best_class, **extras}
        return cls(
            labels=_to_numpy(best_class.where(accepted, UNKNOWN)),
            scores=_to_numpy(scores),
            extras={name: _to_numpy(tensor) for name, tensor in extras.items()},
            probabilities=None if probabilities is None else _to_numpy(probabilities),
        )


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).copy()


@dataclass(frozen=True, kw_only=True)
class Method:
    """The fields are the settings, with the defaults for 224-pixel models."""

    batch_size: PositiveInt = 128
    split: Criterion = "weighted"

    learner_class: ClassVar[type["Learner"]]
    needs_source: ClassVar[bool] = True
    uses_source: ClassVar[bool] = False  # the source model is optional
    needs_clip: ClassVar[bool] = False
    needs_source_images: ClassVar[bool] = False
    needs_full_images: ClassVar[bool] = False  # it reads more of an image than the models' center crops
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {"as-printed": {"split": "unweighted"}}

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        """The settings whose default depends on the source model's name."""
        return {"batch_size": 256} if is_cifar(model) else {}

    def files(self) -> list[Path]:
        """Further files that determine the results, such as a checkpoint. Raises MissingError."""
        return []

    def start(self, context: AdaptationContext) -> "Learner":
        """Create the learner for one stream.

        Args:
            context: The models and class names.

        Returns:
            An instance of `learner_class`, for `loop.run`.

        Example:
            learner = method.start(registry.make_context(method, runtime, "resnet50"))
        """
        return self.learner_class(self, context)


def is_cifar(model: str | None) -> bool:
    return model is not None and model.startswith(("cifar10-", "cifar100-"))


class Learner[M: Method]:
    """The state is every attribute that is a tensor, a number, a module or an optimizer.

    A tensor may be None until it is first needed. The loop seeds torch's generator before each batch.
    """

    def __init__(self, method: M, context: AdaptationContext) -> None:
        self.method, self.context = method, context
        self.seen = 0  # the image count so far, which is the index where a restored stream resumes

    def step(self, batch: Batch) -> Prediction:
        """Adapt to `batch` and predict its labels."""
        raise NotImplementedError

    def extract_features(self, batch: Batch) -> Tensor:
        """[B, d] features of the model that this learner adapts. The state does not change."""
        return batch.clip_features

    def get_state(self) -> dict[str, Tensor]:
        """A copy of the state on the CPU, in a layout that safetensors can save."""
        state: dict[str, Tensor] = {}
        for name, value in vars(self).items():
            if isinstance(value, nn.Module):
                state |= value.state_dict(prefix=f"{name}.")
            elif isinstance(value, torch.optim.Optimizer):
                for index, slots in value.state_dict()["state"].items():
                    state |= {f"{name}.{index}.{slot}": tensor for slot, tensor in slots.items()}
            elif isinstance(value, Tensor):
                state[name] = value
            elif isinstance(value, int | float):
                state[name] = torch.from_numpy(np.array(value))
        layout = torch.contiguous_format
        return {k: v.detach().to("cpu", copy=True, memory_format=layout) for k, v in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load the result of `get_state()` into a newly started learner."""
        attributes: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            name, _, subkey = key.partition(".")
            attributes.setdefault(name, {})[subkey] = tensor
        for name, saved in attributes.items():
            value = getattr(self, name, None)
            if isinstance(value, nn.Module):
                value.load_state_dict(saved)
            elif isinstance(value, torch.optim.Optimizer):
                _restore_optimizer(value, saved)
            elif isinstance(value, nn.Parameter):
                value.data.copy_(saved[""])
            elif isinstance(value, int | float):
                setattr(self, name, saved[""].item())
            else:
                setattr(self, name, saved[""].to(self.context.runtime.device, copy=True))


def _restore_optimizer(optimizer: torch.optim.Optimizer, saved: Mapping[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    slots: dict[int, dict[str, Tensor]] = {}
    for key, tensor in saved.items():
        index, slot = key.split(".")
        parameter = parameters[int(index)]
        same_layout = torch.empty_like(parameter if tensor.shape == parameter.shape else tensor)
        slots.setdefault(int(index), {})[slot] = same_layout.copy_(tensor)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
