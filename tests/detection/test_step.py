"""The optimizer step against torch.optim, and the automatic rate against its definition."""

import pytest
import torch

from vlodtta_lib.detection.method_base import GradientMethod
from vlodtta_lib.detection.step import MAX_WEIGHT_CHANGE, LossGradients

GRADIENTS = torch.tensor([[300, -1e-8, 0, 1e-12], [-100, 200, 400, 0]], dtype=torch.float64)
LOSS = torch.tensor([0.5, 2], dtype=torch.float64)


def compute_update(loss=LOSS, gradients=GRADIENTS, **settings):
    return GradientMethod(**settings).compute_updates(LossGradients(loss, {"weight": gradients}))["weight"]


@pytest.mark.parametrize(("name", "optimizer_class"), [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD)])
def test_fixed_rate_matches_torch_optimizer(name, optimizer_class):
    weight = torch.zeros_like(GRADIENTS, requires_grad=True)
    weight.grad = GRADIENTS
    optimizer_class([weight], lr=0.1).step()
    torch.testing.assert_close(compute_update(rate=0.1, optimizer=name), weight.detach())


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_automatic_rate_lowers_each_loss_by_target_decrease(optimizer):
    update = compute_update(optimizer=optimizer, target_decrease=0.05)
    torch.testing.assert_close((GRADIENTS * update).sum(1), -0.05 * LOSS)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_automatic_rate_ignores_loss_scale(optimizer):
    scaled = compute_update(10 * LOSS, 10 * GRADIENTS, optimizer=optimizer)
    torch.testing.assert_close(scaled[1], compute_update(optimizer=optimizer)[1])


def test_automatic_rate_takes_no_step_on_zero_gradient():
    assert not compute_update(gradients=0 * GRADIENTS).any()


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_automatic_rate_is_bounded_on_vanishing_gradient(optimizer):
    update = compute_update(gradients=1e-9 * GRADIENTS, optimizer=optimizer)
    assert update.abs().amax(1).tolist() == pytest.approx([MAX_WEIGHT_CHANGE] * 2)
