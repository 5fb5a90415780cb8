"""The mmdet back end against MMDetection's inference, on random weights."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.detection import tiny
from tests.detection.tiny import CLASSES, POOLS
from vlodtta_lib.detection.detectors.grounding_dino.mmdet_backend import CONFIG, Mmdet, import_mmdet
from vlodtta_lib.detection.episode import adapt
from vlodtta_lib.detection.registry import make_method
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.device import choose_runtime

MMDET = importlib.util.find_spec("mmdet")
needs_mmdet = pytest.mark.skipif(not MMDET, reason="mmdet has a separate environment: run `make test-mmdet`")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SIZE = 96
MM_GROUNDING_DINO = "mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365.py"
MINIATURE = """
_base_ = {base!r}
model = dict(
    num_queries=90,
    language_model=dict(name={bert!r}),
    backbone=dict(embed_dims=16, depths=[1, 2, 1, 1], num_heads=[1, 1, 2, 2], init_cfg=None),
    neck=dict(in_channels=[32, 64, 128]),
    encoder=dict(num_layers=2, num_cp=0),
    decoder=dict(num_layers=2),
)
"""


@pytest.fixture(scope="module", params=[CONFIG, MM_GROUNDING_DINO], ids=["original", "mm"])
def saved_model(request, tmp_path_factory):
    """A shrunken mmdet config, and its checkpoint with the log that training saves in it."""
    from transformers import BertConfig, BertModel

    import_mmdet()
    from mmdet.registry import MODELS
    from mmengine import Config
    from mmengine.logging import HistoryBuffer

    directory = tmp_path_factory.mktemp("mmdet")
    torch.manual_seed(0)
    BertModel(BertConfig(**tiny.TINY_BERT)).save_pretrained(directory / "bert")
    tiny.load_bert_tokenizer().save_pretrained(directory / "bert")
    base = Path(MMDET.origin).parent / ".mim" / "configs" / request.param
    config, weights = directory / "miniature.py", directory / "miniature.pth"
    config.write_text(MINIATURE.format(base=str(base), bert=str(directory / "bert")))
    model = MODELS.build(Config.fromfile(config).model).eval()
    model.cfg = Config.fromfile(config)
    tiny.randomize_grounding_dino(model, model.decoder.norm)
    if request.param == MM_GROUNDING_DINO:  # it divides its logits by 16
        model.decoder.norm.weight *= 16
    torch.save({"state_dict": model.state_dict(), "message_hub": HistoryBuffer([0.5], [1])}, weights)
    return model, weights, config


@pytest.fixture(scope="module")
def detector(saved_model):
    _, weights, config = saved_model
    return Mmdet(choose_runtime("cpu"), weights, SIZE, config)


@needs_mmdet
def test_zero_shot_equals_mmdet_inference(saved_model, detector, images, tmp_path):
    from mmcv.transforms import Compose
    from mmdet.apis import inference_detector

    model = saved_model[0]
    steps = [dict(step) for step in model.cfg.test_pipeline]
    steps[1]["scale"] = (SIZE, 160)
    [results] = adapt(detector, detector.vocabulary(CLASSES), images, [make_method("zero-shot", "mmdet")])
    for detections, image in zip(results, images, strict=True):
        image.save(tmp_path / "image.png")
        sample = inference_detector(model, str(tmp_path / "image.png"), Compose(steps), CLASSES, True)
        expected = sample.pred_instances
        assert len(expected) == 300 and np.ptp(detections.scores) > 0.01
        np.testing.assert_allclose(detections.scores, expected.scores, rtol=1e-4)
        tiny.assert_same_detections(
            detections[:20],
            (expected.bboxes[:20], expected.scores[:20], expected.labels[:20]),
            1e-4,
        )


@needs_mmdet
def test_adapt_changes_output_for_every_method_and_site(detector, images):
    tiny.assert_everything_adapts("mmdet", detector, images[0])


@needs_mmdet
def test_adapt_batch_equals_single_image_with_several_captions(detector, images):
    vocabulary = detector.vocabulary([*CLASSES, *(f"thing number {n}" for n in range(70))], POOLS)
    methods = [make_method("vlod-tta", "mmdet", {"rate": 1e-4})]
    [[_, batched]], [[single]] = (
        adapt(detector, vocabulary, batch, methods) for batch in (images[:2], images[1:2])
    )
    assert len(detector.get_captions(tuple(vocabulary.classes))) == 2
    tiny.assert_same_detections(batched, single, 1e-4)


@needs_mmdet
def test_embed_is_independent_of_other_texts(detector):
    torch.testing.assert_close(detector.embed(CLASSES)[2], detector.embed(["hot dog"])[0])


@needs_mmdet
def test_locate_includes_inherited_configs(saved_model):
    _, weights, config = saved_model
    names = [path.name for path in Mmdet.locate(weights, config=config)]
    assert names[:2] == ["miniature.pth", "miniature.py"] and "default_runtime.py" in names


@needs_mmdet
def test_constructor_names_invalid_files(saved_model, tmp_path):
    (_, weights, config), runtime = saved_model, choose_runtime("cpu")
    torch.save({"state_dict": {"weight": torch.zeros(2)}}, tmp_path / "other.pth")
    with pytest.raises(UserError, match=r"other\.pth is not a checkpoint of .* lacks"):
        Mmdet(runtime, tmp_path / "other.pth", SIZE, config)
    with pytest.raises(UserError, match="describes FasterRCNN"):
        Mmdet(runtime, weights, SIZE, "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    with pytest.raises(MissingError, match="no config"):
        Mmdet(runtime, weights, SIZE, "missing.py")


def test_locate_without_mmdet_names_environment(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingError, match=r"environment-mmdet\.yml"):
        Mmdet.locate()
