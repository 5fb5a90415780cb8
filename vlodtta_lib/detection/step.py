"""The single optimizer step of an episode: its direction and its learning rate."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from vlodtta_lib.detection.sites import Updates
from vlodtta_lib.errors import UserError

Optimizer = Literal["adam", "sgd"]

ADAM_EPSILON = 1e-8
MAX_WEIGHT_CHANGE = 0.1  # bounds the automatic step where the gradient vanishes and the loss does not


class LossGradients(NamedTuple):
    loss: Tensor  # [B], detached
    gradients: Updates  # name -> [B, ...], the gradient of each image's loss


def compute_gradients(loss: Tensor, parameters: Updates) -> LossGradients:
    """Differentiate `loss` [B]. Images do not interact, so one backward pass gives every image's gradient."""
    if not parameters:
        raise UserError("This method has nothing to tune: `sites` is empty.")
    gradients = torch.autograd.grad(
        loss, list(parameters.values()), torch.ones_like(loss), retain_graph=True, materialize_grads=True
    )
    return LossGradients(loss.detach(), dict(zip(parameters, gradients, strict=True)))


def compute_direction(gradients: Updates, optimizer: Optimizer) -> Updates:
    """The optimizer's first update at a learning rate of 1.

    From a fresh state, Adam's bias-corrected moments are g and g^2, so its update is about -sign(g).
    """
    if optimizer == "sgd":
        return {name: -gradient for name, gradient in gradients.items()}
    return {name: -gradient / (gradient.abs() + ADAM_EPSILON) for name, gradient in gradients.items()}


def compute_polyak_rate(objective: LossGradients, direction: Updates, target_decrease: float) -> Tensor:
    """The learning rate [B] that lowers each loss by the fraction `target_decrease`, to first order."""
    gradient = torch.cat([objective.gradients[name].flatten(1) for name in direction], 1)
    update = torch.cat([value.flatten(1) for value in direction.values()], 1)
    slope = -(gradient * update).sum(1)
    rate = target_decrease * objective.loss.abs() / slope
    max_rate = MAX_WEIGHT_CHANGE / update.abs().amax(1)
    return torch.where(slope > 0, rate.minimum(max_rate), 0)


def scale_direction(direction: Updates, rate: Tensor) -> Updates:
    """Multiply each image's rows of `direction` by its `rate` [B]."""
    return {name: rate.view(-1, *[1] * (value.ndim - 1)) * value for name, value in direction.items()}
