"""ResNets for 32-pixel images, with the layer names of their published checkpoints."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn.functional import pad, relu


class Block(nn.Module):
    """Convolutions (kernel, width), each with BN, beside a shortcut. The first 3 x 3 one strides."""

    def __init__(self, width: int, layers: Sequence[tuple[int, int]], stride: int, projects: bool) -> None:
        super().__init__()
        self.depth, self.stride, self.extra_channels = len(layers), stride, layers[-1][1] - width
        self.shortcut = None
        if projects and self.extra_channels:
            projection = nn.Conv2d(width, layers[-1][1], 1, stride, bias=False)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(layers[-1][1]))
        for number, (kernel, out_width) in enumerate(layers, 1):
            layer_stride, stride = (stride, 1) if kernel == 3 else (1, stride)
            self.add_module(
                f"conv{number}", nn.Conv2d(width, out_width, kernel, layer_stride, kernel // 2, bias=False)
            )
            self.add_module(f"bn{number}", nn.BatchNorm2d(out_width))
            width = out_width

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = inputs
        for number in range(1, self.depth + 1):
            convolution, norm = getattr(self, f"conv{number}"), getattr(self, f"bn{number}")
            outputs = norm(convolution(outputs if number == 1 else relu(outputs, inplace=True)))
        if self.shortcut is not None:
            inputs = self.shortcut(inputs)
        elif self.extra_channels:
            inputs = pad(
                inputs[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, *[self.extra_channels // 2] * 2)
            )
        return relu(outputs.add_(inputs), inplace=True)


class CifarResNet(nn.Sequential):
    """A 3 x 3 stem, stages that double in width, average pooling, and the classifier `fc`."""

    def __init__(
        self, classes: int, stem: int, depths: Sequence[int], bottleneck: bool, projects: bool
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, stem, 3, padding=1, bias=False), nn.BatchNorm2d(stem)
        self.relu = nn.ReLU(inplace=True)
        width = stem
        for stage, depth in enumerate(depths):
            inner_width = stem * 2**stage
            layers = (
                [(1, inner_width), (3, inner_width), (1, 4 * inner_width)]
                if bottleneck
                else [(3, inner_width), (3, inner_width)]
            )
            blocks = nn.Sequential()
            for index in range(depth):
                blocks.append(Block(width, layers, 2 if stage and not index else 1, projects))
                width = layers[-1][1]
            self.add_module(f"layer{stage + 1}", blocks)
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc: nn.Module = nn.Linear(width, classes)

    def get_classifier(self) -> nn.Module:
        """`get_classifier` and `reset_classifier` follow timm's interface, so one loader serves both."""
        return self.fc

    def reset_classifier(self, classes: int) -> None:
        self.fc = nn.Linear(self.fc.in_features, classes) if classes else nn.Identity()  # type: ignore[arg-type]


ARCHITECTURES: dict[str, Callable[[int], CifarResNet]] = {
    "cifar10-resnet32": lambda classes: CifarResNet(classes, 16, (5, 5, 5), bottleneck=False, projects=False),
    "cifar100-resnet56": lambda classes: CifarResNet(classes, 16, (9, 9, 9), bottleneck=False, projects=True),
    **dict.fromkeys(
        ("cifar10-resnet50", "cifar100-resnet50"),
        lambda classes: CifarResNet(classes, 64, (3, 4, 6, 3), bottleneck=True, projects=True),
    ),
}
