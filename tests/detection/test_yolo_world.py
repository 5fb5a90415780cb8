"""YOLO-World against ultralytics and the plain reference, on random weights that ultralytics saved."""

import os
import shutil
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch

from reference import vlod_tta, yolo_world
from tests.detection import tiny
from tests.detection.tiny import CLASSES, POOLS
from vlodtta_lib.data.discovery import resolve_manifest
from vlodtta_lib.detection.detectors.yolo.world import YoloWorldL, YoloWorldS
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.detection.registry import make_method, trainable_parameters
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.device import choose_runtime

SIZE = 96


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return tiny.save_text_encoder(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module", params=["yolov8n-world", "yolov8n-worldv2"])
def checkpoint(request, tmp_path_factory):
    return tiny.save_yolo_world(tmp_path_factory.mktemp("yolo"), request.param)


def load_detector(checkpoint, clip, precision="fp32"):
    return YoloWorldS(choose_runtime("cpu", precision), checkpoint, SIZE, clip)


def run_method(detector, images, name="zero-shot", **settings):
    method = make_method(name, "yolo-world-s", settings)
    return adapt(detector, detector.vocabulary(CLASSES, POOLS), images, [method])[0]


def test_zero_shot_equals_ultralytics(checkpoint, clip, monkeypatch):
    from ultralytics import YOLOWorld
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)  # `predict` would slow every later test
    detector, upstream = load_detector(checkpoint, clip), YOLOWorld(checkpoint)
    upstream.model.txt_feats, upstream.model.names = detector.embed(CLASSES)[None], dict(enumerate(CLASSES))
    upstream.model.model[-1].nc = len(CLASSES)
    # Ultralytics shrinks bilinearly, and the official code by area, so no image here is shrunk.
    images = tiny.create_smooth_images([(96, 48), (64, 64), (60, 96)])
    results = run_method(detector, images)
    assert np.ptp(results[0].scores) > 0.02 and abs(results[0].scores[0] - results[1].scores[0]) > 1e-3
    for detections, image in zip(results, images, strict=True):
        # `predict` keeps one class per box. Its boxes and scores are among our proposals.
        rows = upstream.predict(image, imgsz=SIZE, rect=False, conf=0.001, device="cpu")[0].boxes.data
        proposals = Episode(detector, detector.vocabulary(CLASSES), [image]).initial_proposals
        boxes = proposals.boxes[0].clamp(torch.zeros(4), torch.tensor(image.size * 2))
        candidates = torch.column_stack([boxes / 100, *proposals.logits()[0].sigmoid().max(-1)])
        rows = rows / torch.tensor([100, 100, 100, 100, 1, 1])
        assert len(rows) > 5 and torch.cdist(rows, candidates, p=np.inf).amin(1).max() < 1e-4

        # Its validation keeps every class, as we do.
        raw = upstream.predictor.model(upstream.predictor.preprocess([np.asarray(image)[..., ::-1]]))
        [rows] = non_max_suppression(raw, 0.001, 0.7, multi_label=True, max_wh=1000, max_det=300)
        boxes = scale_boxes((SIZE, SIZE), rows[:, :4], image.size[::-1])
        assert len(rows) == len(detections.scores)
        np.testing.assert_allclose(detections.scores, rows[:, 4], rtol=1e-3)
        np.testing.assert_allclose(detections.boxes[:10], boxes[:10], atol=0.01)


@pytest.mark.parametrize("settings", [{"top_m": 40}, {"top_m": 600, "gamma": 0, "fusion": 1, "rho": 0.5}])
def test_vlod_tta_equals_reference(checkpoint, clip, images, settings):
    detector, settings = (
        load_detector(checkpoint, clip, "fp64"),
        settings | {"rate": 2e-4},
    )  # random weights saturate
    model = yolo_world.YoloWorld(checkpoint, detector.embed, SIZE, torch.float64)
    for adapter, site in zip(model.adapters, detector.get_sites("adapters").values(), strict=True):
        adapter.down.weight.data.copy_(site.down[..., None, None])
        adapter.depthwise.weight.data.copy_(site.depthwise)
    expected = vlod_tta.VlodTta(model, CLASSES, POOLS, **settings)
    for detections, image in zip(
        run_method(detector, images[:2], "vlod-tta", **settings), images, strict=False
    ):
        tiny.assert_same_detections(detections, expected(image))


def test_fused_checkpoint_adapts_but_refuses_norm_sites(tmp_path, clip, images):
    unfused, fused = (
        load_detector(tiny.save_yolo_world(tmp_path, fused=fused), clip) for fused in (False, True)
    )
    [expected], [detections] = run_method(unfused, images[:1]), run_method(fused, images[:1])
    np.testing.assert_allclose(
        detections.scores[:20], expected.scores[:20], rtol=0.05
    )  # both were saved in fp16
    assert run_method(fused, images[:1], "adapter")[0].scores[0] != detections.scores[0]
    with pytest.raises(UserError, match="saved fused"):
        run_method(fused, images[:1], "adapter", sites="norm")


class MaliciousObject:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.rmtree, (str(self.path),)


def test_read_yolo_model_runs_no_pickled_code(tmp_path, clip, images):
    (tmp_path / "target").mkdir()
    path = tmp_path / "O'Brien's weights.pt"
    extras = {"trap": MaliciousObject(tmp_path / "target"), "fitness": np.float64(0.5), "data": tmp_path}
    torch.save({"model": None, "ema": tiny.create_yolo().model, **extras}, path)
    assert len(load_detector(path, clip).get_sites("adapters")) > 0
    assert (tmp_path / "target").is_dir()


def test_read_yolo_model_accepts_dill_pickle(checkpoint, clip, images, tmp_path):
    """Ultralytics 8.1 wrote its checkpoints with dill wherever that was installed."""
    import dill

    path = tmp_path / "dill.pt"
    torch.save(torch.load(checkpoint, weights_only=False), path, pickle_module=dill)
    assert "dill._dill._load_type" in torch.serialization.get_unsafe_globals_in_checkpoint(path)
    [actual], [expected] = (run_method(load_detector(file, clip), images[:1]) for file in (path, checkpoint))
    tiny.assert_same_detections(actual, expected, 0)


def convert_to_mmyolo(model):
    """Return the weights under the attribute names of mmyolo's and the official YOLO-World's modules."""
    stages = ["stem", "stage1.0", "stage1.1", "stage2.0", "stage2.1", "stage3.0", "stage3.1"]
    stages += ["stage4.0", "stage4.1", "stage4.2"]
    prefixes = {index: f"backbone.image_model.{stage}" for index, stage in enumerate(stages)}
    last = len(model.model) - 1
    prefixes |= {12: "neck.top_down_layers.0", 15: "neck.top_down_layers.1", 16: "neck.text_enhancer"}
    prefixes |= {last - 6: "neck.downsample_layers.0", last - 4: "neck.bottom_up_layers.0"}
    prefixes |= {last - 3: "neck.downsample_layers.1", last - 1: "neck.bottom_up_layers.1"}
    prefixes[last] = "bbox_head.head_module"
    names = {
        "C2f": {"cv1": "main_conv", "cv2": "final_conv", "m": "blocks"},
        "C2fAttn": {"cv1": "main_conv", "cv2": "final_conv", "m": "blocks", "attn": "attn_block"},
        "Bottleneck": {"cv1": "conv1", "cv2": "conv2"},
        "SPPF": {"cv1": "conv1", "cv2": "conv2"},
        "MaxSigmoidAttnBlock": {"ec": "embed_conv", "gl": "guide_fc", "proj_conv": "project_conv"},
        "WorldDetect": {"cv2": "reg_preds", "cv3": "cls_preds", "cv4": "cls_contrasts"},
    }
    state = OrderedDict({"backbone.text_model.model.text_projection.weight": torch.eye(2)})
    for key, weight in model.model.state_dict().items():
        index, *path, leaf = key.split(".")
        module, renamed = model.model[int(index)], [prefixes[int(index)]]
        for name in path:
            renamed.append(names.get(type(module).__name__, {}).get(name, name))
            module = getattr(module, name)
        renamed += ["conv"] * ("projections" in path)  # an mmcv ConvModule
        if "dfl" not in path:
            state[".".join([*renamed, leaf])] = weight.squeeze() if "cv4" in path else weight
    return state


def test_read_yolo_model_converts_mmyolo_checkpoint(checkpoint, clip, images, tmp_path):
    state = convert_to_mmyolo(torch.load(checkpoint, weights_only=False)["model"].float())
    assert state["neck.top_down_layers.1.attn_block.guide_fc.weight"].shape == (32, 512)
    assert state["bbox_head.head_module.cls_contrasts.0.bias"].shape == ()
    log = {"log_scalars": {"train/loss": np.array([0.5])}, "runtime_info": {"lr": np.float64(1e-3)}}
    path = tmp_path / "official.pth"
    torch.save({"meta": {"epoch": 100}, "state_dict": state, "message_hub": log}, path)
    [actual], [expected] = (run_method(load_detector(file, clip), images[:1]) for file in (path, checkpoint))
    tiny.assert_same_detections(actual, expected)

    torch.save({"state_dict": state | {"bbox_head.head_module.proto.weight": torch.eye(2)}}, path)
    with pytest.raises(UserError, match=r"official\.pth is an mmyolo checkpoint of .* also has .*proto"):
        load_detector(path, clip)


def test_constructor_describes_invalid_checkpoint(tmp_path, clip):
    tiny.create_yolo("yolov8n").save(tmp_path / "closed.pt")
    torch.save({"weight": torch.zeros(2)}, tmp_path / "tensors.pt")
    (tmp_path / "partial.pt").write_bytes((tmp_path / "closed.pt").read_bytes()[:5000])
    messages = {
        "closed.pt": "is not a YOLO-World checkpoint: it has a closed vocabulary; use `detector=yolo`.$",
        "tensors.pt": "is not a YOLO-World checkpoint: it holds a state dict or other data, but no model.$",
        "partial.pt": "is truncated",
    }
    for name, message in messages.items():
        with pytest.raises(UserError, match=f"{name} {message}"):
            load_detector(tmp_path / name, clip)
    with pytest.raises(UserError, match="multiple of 32, not 100"):
        YoloWorldS(choose_runtime("cpu"), size=100)


@pytest.mark.parametrize("detector_class", [YoloWorldS, YoloWorldL])
def test_locate_offline_names_address_and_directory(detector_class, tmp_path, monkeypatch):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    with pytest.raises(MissingError, match=rf"download/v8.4.0/{detector_class.filename}.*checkpoints"):
        detector_class.locate()


def test_offline_ultralytics_preserves_process_state():
    script = """
import os, socket, numpy, torch, PIL.Image
lookups = []
socket.getaddrinfo = lambda *arguments, **options: lookups.append(arguments)
get_state = lambda: (PIL.Image.open, numpy.get_printoptions(), os.environ.get("OMP_NUM_THREADS"))
before = get_state()
import vlodtta_lib.detection.detectors.yolo.network
from ultralytics.utils import AUTOINSTALL, events
assert get_state() == before and not (lookups or AUTOINSTALL or events.events.enabled)
"""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("OMP", "PYTEST"))
    }
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_trainable_parameters_match_documented_counts(tmp_path):
    upstream = tiny.create_yolo("yolov8s-world")
    upstream.save(tmp_path / "s.pt")
    detector = YoloWorldS(choose_runtime("cpu", "fp32"), tmp_path / "s.pt")
    text = [weight for name, weight in detector.clip.network.named_parameters() if "visual" not in name]
    assert sum(weight.numel() for weight in [*upstream.parameters(), *text]) == 76_811_593  # Table 9: 76.81
    vocabulary = detector.vocabulary(resolve_manifest("coco-sample").classes)
    counts = {
        name: trainable_parameters(make_method(name, "yolo-world-s"), detector, vocabulary)
        for name in ("zero-shot", "tpt", "vpt", "dpe", "adapter", "vlod-tta")
    }
    widths = [site.shape[1] for site in detector.get_sites("adapters").values()]
    paper_count = sum(2 * width**2 // 4 + width // 4 * 3**2 for width in widths)  # appendix A.4
    assert list(counts.values()) == [
        0,
        80 * 5 * 512,
        3 * 640**2,
        2 * 80 * 512,
        paper_count,
        paper_count + 512,
    ]
    assert paper_count == 1_519_544  # Table 9: 1.52 million
