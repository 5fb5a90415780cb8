"""CLIPN (Wang et al., 2023): a second text encoder, trained to say "no", answers for each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from torch import Tensor, nn

from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.openworld.context import AdaptationContext, Batch
from vlodtta_lib.openworld.method import Learner, Method, Prediction
from vlodtta_lib.paths import get_data_root
from vlodtta_lib.runtime.checkpoints import read_checkpoint
from vlodtta_lib.runtime.clip import LOGIT_SCALE, Clip
from vlodtta_lib.runtime.clip_towers import build_network, find_mlps
from vlodtta_lib.runtime.device import Runtime

FILENAME = "clipn_vit_b_16.pt"
TEXT_TOWER = ("transformer", "token_embedding", "positional_embedding", "ln_final", "text_projection")


def competing_to_win(yes: Tensor, no: Tensor) -> tuple[Tensor, Tensor]:
    """Logits [B, K] to scores and the accepted mask [B]: accept if "yes" wins for the top class."""
    scores = (yes - no).sigmoid().gather(1, yes.argmax(dim=1, keepdim=True)).squeeze(1)
    return scores, scores >= 0.5


def agreeing_to_differ(yes: Tensor, no: Tensor) -> tuple[Tensor, Tensor]:
    """Logits [B, K] to scores and the accepted mask [B]: accept unless the summed "no" mass wins."""
    probabilities = yes.softmax(dim=1)
    scores = (probabilities * (yes - no).sigmoid()).sum(dim=1)
    return scores, 1 - scores <= probabilities.amax(dim=1)


def build_negation_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights with the "no" text tower replacing the standard one, and its learned prompt folded in."""
    swapped = dict(weights)
    for name in weights:
        module, dot, rest = name.partition(".")
        if module in TEXT_TOWER:
            swapped[name] = weights[f"{module}_no{dot}{rest}"]
    prompt = weights["prompt_no"].float().mean(dim=0)
    return swapped | {"positional_embedding": swapped["positional_embedding"] + prompt}


def load_clipn(path: Path, runtime: Runtime) -> tuple[Clip, Clip]:
    """The "yes" and the "no" CLIP of a published checkpoint."""
    checkpoint = read_checkpoint(path)
    try:
        weights = {k.removeprefix("module."): v for k, v in checkpoint.get("state_dict", checkpoint).items()}
        networks = build_network(weights), build_network(build_negation_weights(weights))
    except (AttributeError, KeyError, RuntimeError) as error:
        raise UserError(
            f"{path} is not a CLIPN checkpoint ({error!r:.200}). "
            "Use one from https://github.com/xmed-lab/CLIPN, which has both text encoders."
        ) from error
    del networks[1].visual
    yes, no = Clip(path, runtime, cache=False), Clip(path, runtime, cache=False)
    for clip, network in zip((yes, no), networks, strict=True):
        for mlp in find_mlps(network):
            mlp.gelu = nn.GELU()  # it starts from LAION's weights, not OpenAI's
        clip.network = network.to(runtime.device, runtime.dtype)
    return yes, no


def read_templates(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not lines or not all("{}" in line for line in lines):
        raise UserError(f"{path} must hold one template per line, each with {{}} for the class name.")
    return lines


class ClipnLearner(Learner["Clipn"]):
    def __init__(self, method: "Clipn", context: AdaptationContext) -> None:
        super().__init__(method, context)
        checkpoint, *others = method.files()
        templates = read_templates(others[0]) if others else None
        names = context.class_texts
        self.clip, negation = load_clipn(checkpoint, context.runtime)
        self.yes, self.no = (clip.embed_classes(names, templates) for clip in (self.clip, negation))

    def step(self, batch: Batch) -> Prediction:
        features = self.clip.embed_images(batch.images)
        yes, no = LOGIT_SCALE * features @ self.yes.T, LOGIT_SCALE * features @ self.no.T
        scores, accepted = (agreeing_to_differ if self.method.rule == "atd" else competing_to_win)(yes, no)
        return Prediction.of(accepted, yes, scores, clip_features=features)


@dataclass(frozen=True, kw_only=True)
class Clipn(Method):
    """CLIPN: reject by a second text encoder that was trained on negations.

    The checkpoint includes CLIP, and `rule` replaces the shared filter.
    """

    checkpoint: str | None = None  # by default FILENAME in the data root's checkpoints/
    rule: Literal["atd", "ctw"] = "atd"
    templates: str | None = None  # a file with one template per line; by default CLIP's 80

    needs_source: ClassVar[bool] = False

    def files(self) -> list[Path]:
        path = Path(self.checkpoint or get_data_root() / "checkpoints" / FILENAME).expanduser()
        if not path.is_file():
            raise MissingError(
                f"CLIPN's checkpoint is not at {path}. Get a ViT-B-16 one by the links at "
                "https://github.com/xmed-lab/CLIPN and save it there, or set checkpoint=PATH."
            )
        if self.templates is None:
            return [path]
        if not Path(self.templates).expanduser().is_file():
            raise UserError(
                f"templates={self.templates!r} is not a file. Give one with one template per line."
            )
        return [path, Path(self.templates).expanduser()]

    needs_full_images: ClassVar[bool] = True
    learner_class: ClassVar[type[Learner]] = ClipnLearner
