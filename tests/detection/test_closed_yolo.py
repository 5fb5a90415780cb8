"""Closed-vocabulary YOLO against ultralytics and the plain reference."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.ops import box_iou

from reference import vlod_tta, yolov5
from tests.detection import tiny
from tests.detection.tiny import MODEL_CLASSES
from vlodtta_lib.detection.detectors.yolo.closed import ClosedProposals, Yolo, YoloV5n, match_classes
from vlodtta_lib.detection.episode import Episode, adapt
from vlodtta_lib.detection.registry import make_method
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime.device import choose_runtime

SIZE = 64
FP32 = choose_runtime("cpu", "fp32")


@pytest.fixture(scope="module")
def yolov5_checkpoint(tmp_path_factory):
    return tiny.save_yolov5(tmp_path_factory.mktemp("yolov5"))


def run_method(detector, images, classes=MODEL_CLASSES, name="zero-shot", **settings):
    return adapt(detector, detector.vocabulary(classes), images, [make_method(name, "yolo", settings)])[0]


@pytest.mark.parametrize(
    ("architecture", "is_one_to_one"),
    [("yolov8n", False), ("yolo11n", False), ("yolo26n", False), ("yolo26n", True)],
)
def test_zero_shot_equals_ultralytics(architecture, is_one_to_one, images, tmp_path):
    wrapper = tiny.create_closed_yolo(architecture, MODEL_CLASSES, SIZE)
    from ultralytics.data.augment import LetterBox
    from ultralytics.nn.tasks import load_checkpoint
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    if is_one_to_one:  # fusing then removes the one-to-many head
        wrapper.model.end2end = True
        wrapper.model.fuse(verbose=False)
    wrapper.save(tmp_path / "best.pt")
    upstream = load_checkpoint(str(tmp_path / "best.pt"))[0].requires_grad_(False)
    images = [images[0], images[1].resize((48, 48))]
    results = run_method(Yolo(FP32, tmp_path / "best.pt", SIZE), images)
    assert np.ptp(results[0].scores) > 0.02 and abs(results[0].scores[0] - results[1].scores[0]) > 1e-3
    for detections, image in zip(results, images, strict=True):
        pixels = torch.from_numpy(LetterBox(SIZE)(image=np.asarray(image))).movedim(-1, 0)[None] / 255
        options = {"multi_label": True, "max_det": 300, "end2end": is_one_to_one}
        [rows] = non_max_suppression(upstream(pixels), 0.001, 0.7, **options)
        if is_one_to_one:  # upstream returns at most as many detections as there are proposals
            detections = detections[: len(rows)]
        boxes = scale_boxes((SIZE, SIZE), rows[:, :4], image.size[::-1])
        np.testing.assert_allclose(detections.scores, rows[:, 4], rtol=1e-3)
        np.testing.assert_array_equal(detections.labels[:20], rows[:20, 5])
        np.testing.assert_allclose(detections.boxes[:20], boxes[:20], atol=0.01)


@pytest.mark.parametrize("rate", [0, 2e-4])
def test_yolov5_vlod_tta_equals_reference(yolov5_checkpoint, images, rate):
    detector = Yolo(choose_runtime("cpu", "fp64"), yolov5_checkpoint, SIZE)
    model = yolov5.YoloV5(yolov5_checkpoint, SIZE, torch.float64)
    for adapter, site in zip(model.adapters, detector.get_sites("adapters").values(), strict=True):
        adapter.down.weight.data.copy_(site.down[..., None, None])
        adapter.depthwise.weight.data.copy_(site.depthwise)
    classes, settings = ["cat", "sofa", "aeroplane"], {"rate": rate, "top_m": 40, "gamma": 1.1, "theta": 0.5}
    reference = vlod_tta.VlodTta(model, classes, {}, fusion=0, **settings)
    results = run_method(detector, images, classes, "vlod-tta", **settings)
    for detections, image in zip(results, images, strict=True):
        tiny.assert_same_detections(detections, reference(image))


def test_yolov5n_reaches_published_map_on_coco_sample(samples):
    from vlodtta_lib.data import DetectionData
    from vlodtta_lib.detection.metrics import match_detections

    data, detector = DetectionData("coco-sample").load(), YoloV5n(FP32)
    assert Yolo.get_default_classes(detector.path) == list(data.classes)
    results = [run_method(detector, [sample.load()], data.classes)[0] for sample in data.samples]
    assert (
        27 < match_detections(data.truths, results, len(data.classes)).metrics()["mAP"] < 33
    )  # published: 28


def test_prepare_at_size_returns_boxes_in_image_pixels(samples):
    import skimage.data
    from PIL import Image

    detector, image = YoloV5n(FP32), Image.fromarray(skimage.data.astronaut()).resize((700, 600))
    vocabulary = detector.vocabulary(["person", "cat"])
    inputs = [detector.prepare_at_size([image], vocabulary, size) for size in (640, 310)]
    assert inputs[1].pixels.shape == (1, 3, 320, 320)
    assert (
        box_iou(*(detector.compute_proposals(batch, vocabulary, {}).top(1).boxes[0] for batch in inputs))
        > 0.7
    )


def test_logits_are_finite_logits_of_objectness_times_class_probability():
    values = torch.tensor([-200.0, -3.0, 0.5, 200.0])
    features, objectness = values.expand(1, 4, 4), values.view(1, 4, 1)
    proposals = ClosedProposals(
        torch.zeros(1, 4, 4), features, objectness, torch.eye(4)[None], has_objectness=True
    )
    assert proposals.logits().isfinite().all()
    torch.testing.assert_close(proposals.logits().sigmoid(), features.sigmoid() * objectness.sigmoid())
    torch.testing.assert_close(proposals.compute_max_logits(), proposals.logits().amax(-1))


def test_vocabulary_selects_model_classes_in_requested_order(yolov5_checkpoint, images):
    detector = Yolo(FP32, yolov5_checkpoint, SIZE)
    every_class, subset = (
        Episode(detector, detector.vocabulary(classes), images[:1]).initial_proposals.logits()
        for classes in (MODEL_CLASSES, ["Cat", "sofa", "potted_plant"])
    )
    torch.testing.assert_close(subset, every_class[..., [3, 1, 2]])


def test_single_class_model_adapts(tmp_path, images):
    detector = Yolo(FP32, tiny.save_yolov5(tmp_path, ["helmet"]), SIZE)
    [before], [after] = (
        run_method(detector, images[:1], ["helmet"], name) for name in ("zero-shot", "vlod-tta")
    )
    assert np.abs(before.scores[:10] - after.scores[:10]).max() > 1e-5


def test_match_classes_prefers_name_to_alias():
    coco = ["person", "motorcycle", "airplane", "couch", "dining table", "tv", "potted plant"]
    assert match_classes(["People", "motorbike", "aeroplane", "sofa", "table", "tvmonitor"], coco) == [
        *range(6)
    ]
    assert match_classes(["couch", "pottedplant"], ["Potted_Plant", "sofa"]) == [1, 0]
    assert match_classes(["pedestrian", "people"], ["people", "pedestrian"]) == [1, 0]
    with pytest.raises(UserError, match="'sofa' and 'couch' are both the model's class 'couch'"):
        match_classes(["sofa", "couch"], coco)


def test_check_classes_lists_model_classes(yolov5_checkpoint):
    assert Yolo.get_default_classes(yolov5_checkpoint) == MODEL_CLASSES
    Yolo.check_classes(["sofa"], yolov5_checkpoint)
    with pytest.raises(MissingError, match=r"no class 'fish'\. Its classes are: dog, couch, potted plant"):
        Yolo.check_classes(["cat", "fish"], yolov5_checkpoint)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ips", {}), ("prompt-average", {}), ("tpt", {}), ("dpe", {}), ("vlod-tta", {"fusion": 0.3})],
)
def test_make_method_refuses_text_method(name, settings):
    with pytest.raises(
        MissingError, match=f"{name} .*needs a text encoder, and yolov5n has a closed vocabulary"
    ):
        make_method(name, "yolov5n", settings)


def test_vlod_tta_is_iwe_under_every_preset(yolov5_checkpoint, images):
    detector = Yolo(FP32, yolov5_checkpoint, SIZE)
    for preset in ("tuned", "as-printed"):
        [actual], [expected] = (
            run_method(detector, images[:1], name=name, preset=preset) for name in ("vlod-tta", "iwe")
        )
        tiny.assert_same_detections(actual, expected, 0)


class CustomLayer(nn.Identity):
    pass


def test_constructor_describes_unsupported_checkpoint(tmp_path):
    custom = tiny.create_yolo("yolov8n")
    custom.model.model[2].m[0] = CustomLayer()
    custom.save(tmp_path / "custom.pt")
    tiny.create_yolo("yolov8n-seg").save(tmp_path / "segment.pt")
    tiny.create_yolo("yolov8n-world").save(tmp_path / "world.pt")
    torch.save(custom.model.state_dict(), tmp_path / "state.pt")
    grey = tiny.create_yolo("yolov8n")
    grey.model = type(grey.model)("yolov8n.yaml", ch=1, verbose=False)
    grey.save(tmp_path / "grey.pt")
    messages = {
        "grey.pt": "takes 1-channel images",
        "custom.pt": r"its layer 2 \(C2f\) uses a custom module",
        "segment.pt": "its head is Segment",
        "world.pt": "it is a YOLO-World model; use `detector=yolo-world-s`",
        "state.pt": "it holds a state dict",
        "": "is a directory",
    }
    for name, message in messages.items():
        with pytest.raises(UserError, match=f"{name}.* {message}"):
            Yolo(FP32, tmp_path / name)
    with pytest.raises(MissingError, match="needs `weights`"):
        Yolo.locate()


def test_read_yolo_model_accepts_module_paths_of_release_8_0(tmp_path, images, monkeypatch):
    """The published yolov8n.pt names its layers `ultralytics.nn.modules.Conv` and so on."""
    wrapper = tiny.create_closed_yolo("yolov8n", MODEL_CLASSES, SIZE)
    wrapper.save(tmp_path / "new.pt")
    with monkeypatch.context() as patch:
        for layer_class in set(map(type, wrapper.model.model.modules())):
            if layer_class.__module__.startswith("ultralytics"):
                patch.setattr(layer_class, "__module__", "ultralytics.nn.modules")
        wrapper.save(tmp_path / "old.pt")
    [actual], [expected] = (
        run_method(Yolo(FP32, tmp_path / name, SIZE), images[:1]) for name in ("old.pt", "new.pt")
    )
    tiny.assert_same_detections(actual, expected, 0)


def test_locate_downloads_yolov5n_into_data_root(tmp_path, monkeypatch):
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    requests = []
    monkeypatch.setattr(
        "vlodtta_lib.downloads.download_file", lambda *request: requests.append(request) or request[1]
    )
    assert YoloV5n.locate() == [tmp_path / "checkpoints" / "yolov5n.pt"]
    assert requests[0][0].endswith("/ultralytics/yolov5/releases/download/v6.0/yolov5n.pt")
