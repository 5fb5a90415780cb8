"""CoTTA (Wang et al., 2022): a mean teacher, with stochastic restoration of the source weights."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from vlodtta_lib.openworld.baselines.tent import Tent, TentLearner
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.method import Learner, is_cifar
from vlodtta_lib.validation import NonNegativeFloat, PositiveInt, UnitFloat


def consistency_loss(student: Tensor, teacher: Tensor, symmetric: bool) -> Tensor:
    """Cross-entropy of the student's logits [N, K] against the teacher's softmax, or of both directions."""
    forward = cross_entropy(student, teacher.softmax(dim=1))
    return (forward + cross_entropy(teacher, student.softmax(dim=1))) / 2 if symmetric else forward


def augment_pixels(pixels: Tensor) -> Tensor:
    """One random draw of colour, geometry, blur and flip for the whole batch [B, 3, S, S] in [0, 1]."""
    from torchvision.transforms import InterpolationMode, v2

    side = pixels.shape[-1]
    color = [
        v2.ColorJitter(brightness=0.4),
        v2.ColorJitter(contrast=0.3),
        v2.ColorJitter(saturation=0.5),
        v2.ColorJitter(hue=0.06),
        lambda images: images.clamp(0, 1) ** torch.empty(()).uniform_(0.7, 1.3).item(),
    ]
    steps = [
        v2.RandomOrder(color),
        v2.Pad(side // 2, padding_mode="edge"),
        v2.RandomAffine(15, (1 / 16, 1 / 16), (0.9, 1.1), interpolation=InterpolationMode.BILINEAR),
        v2.CenterCrop(side + 4),  # all that the blur reads
        v2.GaussianBlur(5, (0.001, 0.5)),
        v2.CenterCrop(side),
        v2.RandomHorizontalFlip(),
        v2.GaussianNoise(sigma=0.005, clip=True),
    ]
    return v2.Compose(steps)(pixels.contiguous())


class CottaLearner(TentLearner["Cotta"]):
    """`model` is the student. The teacher filters and predicts."""

    def __init__(self, method: "Cotta", context: AdaptationContext) -> None:
        super().__init__(method, context)
        self.teacher, source = context.copy_source_model(), context.copy_source_model()
        self.source = partial(source, statistics=self.statistics)
        weights = zip(self.model.parameters(), self.teacher.parameters(), source.parameters(), strict=True)
        self.weights = [triple for triple in weights if triple[0].requires_grad]

    def run_model(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.teacher(batch.pixels, self.statistics)

    def adapt(self, batch: Batch, accepted: Tensor, features: Tensor, logits: Tensor) -> Tensor:
        _, source_logits = self.source(batch.pixels)
        if source_logits[accepted].softmax(dim=1).amax(dim=1).mean() < self.method.confident:
            views = (augment_pixels(batch.pixels) for _ in range(self.method.views))
            logits = torch.stack([self.teacher(view, self.statistics)[1] for view in views]).mean(dim=0)
        _, student_logits = self.model(batch.pixels, self.statistics)
        self.step_optimizer(
            consistency_loss(student_logits[accepted], logits[accepted], self.method.symmetric)
        )
        self.average_and_restore()
        return logits

    @torch.no_grad()
    def average_and_restore(self) -> None:
        for student, teacher, source in self.weights:
            teacher.lerp_(student, 1 - self.method.teacher_momentum)
            student.copy_(source.where(torch.rand_like(student) < self.method.restore, student))


@dataclass(frozen=True, kw_only=True)
class Cotta(Tent):
    """CoTTA: a mean teacher with augmentation and stochastic restoration."""

    trains: Literal["norm", "encoder", "all"] = "all"
    optimizer: Literal["sgd", "nesterov", "adam"] = "nesterov"
    rate: NonNegativeFloat = 0.01
    symmetric: bool = True
    confident: UnitFloat = (
        0.1  # below this mean top probability of the source model, the teacher averages views
    )
    views: PositiveInt = 32
    teacher_momentum: UnitFloat = 0.999
    restore: UnitFloat = 0.001

    @classmethod
    def get_model_defaults(cls, model: str | None) -> dict[str, object]:
        confident = 0.92 if str(model).startswith("cifar10-") else 0.72
        cifar = {"symmetric": False, "confident": confident, "restore": 0.01}
        return super().get_model_defaults(model) | (cifar if is_cifar(model) else {})

    learner_class: ClassVar[type[Learner]] = CottaLearner
