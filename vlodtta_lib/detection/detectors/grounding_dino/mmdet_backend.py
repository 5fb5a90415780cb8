"""Grounding DINO and MM-Grounding-DINO on MMDetection, which the paper used. Needs environment-mmdet.yml."""

import importlib
import importlib.util
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL.Image import Image
from torch import Tensor

from vlodtta_lib.detection.detectors.grounding_dino.base import GroundingDinoBase
from vlodtta_lib.detection.detectors.grounding_dino.captions import Caption
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.checkpoints import locate_weights, read_checkpoint
from vlodtta_lib.runtime.device import Runtime

CHECKPOINT = "groundingdino_swint_ogc_mmdet-822d7e9d.pth"
CONFIG = "grounding_dino/grounding_dino_swin-t_pretrain_obj365_goldg_cap4m.py"
SOURCE = "MMDetection's model zoo (configs/grounding_dino)"


def import_mmdet() -> None:
    """mmdet 3.3.0 refuses mmcv 2.2.0 by its number alone, and no earlier mmcv is built for this torch."""
    with warnings.catch_warnings(action="ignore"), mock.patch("mmcv.__version__", "2.1.0"):
        importlib.import_module("mmdet.utils").register_all_modules()


class Mmdet(GroundingDinoBase):
    """`config` is a file, or the path of one of mmdet's under configs/. Both default to Swin-T's."""

    @classmethod
    def locate(cls, weights: str | Path | None = None, **options: Any) -> list[Path]:
        """Return the checkpoint, the config, and the configs that it inherits from."""
        package = importlib.util.find_spec("mmdet")
        if package is None or package.origin is None:
            raise MissingError(
                "mmdet is not installed here. Run in the environment of environment-mmdet.yml."
            )
        config = Path(options.get("config") or CONFIG).expanduser()
        path = config if config.exists() else Path(package.origin).parent / ".mim" / "configs" / config
        if not path.is_file():
            raise MissingError(f"There is no config {config}, on disk or among mmdet's, such as {CONFIG}.")
        return [locate_weights(weights, CHECKPOINT, source=SOURCE), *_list_config_files(path)]

    def __init__(
        self,
        runtime: Runtime,
        weights: str | Path | None = None,
        size: int | None = None,
        config: str | Path | None = None,
    ) -> None:
        super().__init__(runtime, size)
        if runtime.precision == "fp64":
            raise UserError("mmdet computes in fp32 only. Leave `precision` on auto.")
        checkpoint, config, *_ = self.locate(weights, config=config)
        import_mmdet()
        model = _build_model(config, checkpoint)
        self.model = model.to(self.runtime.device).eval().requires_grad_(False)
        self.contrast = model.bbox_head.cls_branches[model.decoder.num_layers - 1]
        blocks = {
            "vision": [block for stage in model.backbone.stages for block in stage.blocks],
            "neck": model.encoder.layers,
            "head": model.decoder.layers,
        }
        language, limits = model.language_model, (self.contrast.max_text_len, model.num_queries)
        self.attach_sites(language.tokenizer, language.language_backbone.body.model, limits, blocks)

    def preprocess_image(self, image: Image) -> Tensor:
        from mmcv.transforms import to_tensor
        from mmdet.datasets.transforms.transforms import imrescale

        resized = imrescale(np.array(image)[..., ::-1], (self.short_side, self.long_side), backend="pillow")
        return self.model.data_preprocessor({"inputs": [to_tensor(resized.copy()).movedim(-1, 0)]})["inputs"]

    def encode_image(self, pixels: Tensor) -> Any:
        return self.model.extract_feat(pixels)

    def decode_queries(
        self, feature_maps: Any, pixels: Tensor, caption: Caption
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        from mmdet.structures import DetDataSample

        shapes = dict.fromkeys(("img_shape", "batch_input_shape"), tuple(pixels.shape[2:]))
        output = self.model.forward_transformer(
            feature_maps, self._encode_caption(caption), [DetDataSample(metainfo=shapes)]
        )
        _, boxes = self.model.bbox_head(**output)
        queries, log_scale, bias = output["hidden_states"][-1, 0], self.contrast.log_scale, self.contrast.bias
        if isinstance(log_scale, Tensor):
            queries = queries * log_scale.exp()
        elif log_scale == "auto":
            queries = queries / queries.shape[-1] ** 0.5
        bias = queries.new_zeros(()) if bias is None else bias
        return boxes[-1, 0], queries, output["memory_text"][0], bias

    def encode_text(self, caption: Caption) -> Tensor:
        from mmdet.models.layers.transformer.utils import get_text_sine_pos_embed

        tokens, encoder = self._encode_caption(caption)["embedded"], self.model.encoder
        positions = get_text_sine_pos_embed(caption.positions[..., None], tokens.shape[-1], exchange_xy=False)
        for fusion, layer in zip(encoder.fusion_layers, encoder.text_layers, strict=True):
            tokens = layer(fusion.layer_norm_l(tokens), positions, None, attn_mask=~caption.attention_mask[0])
        return tokens[0]

    def _encode_caption(self, caption: Caption) -> dict[str, Tensor]:
        tokens = {
            "input_ids": caption.ids,
            "attention_mask": caption.attention_mask,
            "position_ids": caption.positions,
        }
        text = self.model.language_model.language_backbone(tokens | {"token_type_ids": None})
        return text | {
            "embedded": self.model.text_feat_map(text["embedded"]),
            "position_ids": caption.positions,
            "text_token_mask": caption.ids >= 0,
        }


def _list_config_files(config: Path) -> list[Path]:
    from mmengine import Config

    try:
        bases = [Config._get_cfg_path(base, str(config))[0] for base in Config._get_base_files(str(config))]
    except Exception as error:
        raise UserError(f"{config} cannot be read as an MMDetection config: {error}") from error
    return [config, *(path for base in bases for path in _list_config_files(Path(base)))]


def _build_model(config: Path, checkpoint: Path) -> Any:
    from mmdet.registry import MODELS
    from mmengine import Config

    settings = Config.fromfile(config).get("model", {})
    if settings.get("type") != "GroundingDINO":
        raise UserError(
            f"{config} describes {settings.get('type')}. This back end runs GroundingDINO configs."
        )
    settings.encoder.num_cp = 0  # recomputing layers in the backward pass would skip their sites
    settings.backbone.update(with_cp=False, init_cfg=None)
    try:
        model = MODELS.build(settings)
    except OSError as error:
        name = settings.language_model.name
        raise MissingError(f"mmdet needs {name}. With a network, run `hf download {name}`.") from error
    saved = read_checkpoint(checkpoint)
    try:
        weights = {name: value for name, value in saved.get("state_dict", saved).items() if _is_used(name)}
        missing = list(filter(_is_used, model.load_state_dict(weights, strict=False).missing_keys))
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2].strip()
        raise UserError(f"{checkpoint} is not a checkpoint of {config}: {cause}") from error
    if missing:
        raise UserError(f"{checkpoint} is not a checkpoint of {config}: it lacks {missing[0]}.")
    return model


def _is_used(name: str) -> bool:
    """Denoising queries are used only in training, and BERT's pooler never."""
    return "dn_query_generator." not in name and ".pooler." not in name
