import os
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import vlodtta_lib
from tests.experiments import fakes
from vlodtta_lib.api.running import run_required_cells
from vlodtta_lib.data import ClassificationData


def read_predictions(directory="out"):
    return pd.read_csv(Path(directory, "predictions.csv"))


def test_classify_defaults_use_clip_alone_with_any_names(vlodtta):
    from skimage import data

    Path("in").mkdir()
    photographs = {"cat": data.chelsea(), "cup of coffee": data.coffee(), "rocket": data.rocket()}
    for name, pixels in photographs.items():
        Image.fromarray(pixels).save(f"in/{name}.jpg")
    assert vlodtta("classify in --classes 'rocket,cat,cup of coffee' --out out").code == 0
    assert list(read_predictions()) == ["file", "label", "score", "probability", "best_class"]
    assert read_predictions().label.tolist() == list(photographs)
    assert read_predictions().probability.between(0.5, 1).all()


def test_classify_takes_classes_from_model_and_aligns_labels_with_files(vlodtta, samples):
    data = ClassificationData("cifar10", limit=32).load()
    truth = {}
    for index, (sample, label) in enumerate(zip(data.samples, data.labels, strict=True)):
        sample.load().save(f"{index}.png")
        truth[f"{index}.png"] = data.classes[label]
    assert vlodtta("classify . --model cifar10-resnet32 --method test --out out").code == 0
    accepted = read_predictions().query("label != 'unknown'")
    assert len(accepted) >= 8
    assert (accepted.label == accepted.file.map(truth)).mean() > 0.85


def test_classify_shuffles_by_seed_regardless_of_input_order(save_images, monkeypatch):
    names = [f"{kind}/{index}.png" for kind in "ab" for index in range(8)]
    save_images(*names)
    streams = []

    def record_stream(cells, *arguments):
        streams.append([sample.name for sample in cells[0].data.samples])
        return run_required_cells(cells, *arguments)

    monkeypatch.setattr("vlodtta_lib.api.classify.run_required_cells", record_stream)
    for inputs, seed in ((names, 0), (names[::-1], 0), (names, 1)):
        result = vlodtta_lib.classify(inputs, fakes.CLASSES, method="brightness", seed=seed)
        assert result.table.file.tolist() == inputs
    assert streams[0] == streams[1] != streams[2]
    assert {name[0] for name in streams[0][:8]} == {"a", "b"}


def test_classify_escapes_formulas_and_skips_unreadable_image(vlodtta, save_images, tiny_clip):
    save_images("in/=a.png", "in/b.png", "in/猫.png")
    Path("in/broken.jpg").write_text("no image")
    result = vlodtta(f"classify in --classes =1+1,@x --method clip --clip {tiny_clip} --out in")
    assert result.code == 1 and "broken.jpg" in result.err
    assert read_predictions("in").file.tolist() == ["'=a.png", "b.png", "猫.png"]
    assert set() < set(read_predictions("in").label) - {"unknown"} <= {"'=1+1", "'@x"}


def test_classify_refuses_to_overwrite_class_list(vlodtta, save_images):
    save_images("a.png")
    Path("predictions.csv").write_text("cat\ndog\n")
    assert vlodtta("classify a.png --classes predictions.csv --method brightness --out .").code == 2
    assert Path("predictions.csv").read_text() == "cat\ndog\n"


def test_classify_accepts_path_of_trained_model(vlodtta, save_images):
    save_images(*(f"in/{kind}/{index}.png" for kind in ("fox", "owl") for index in range(4)))
    recipe = "--set epochs=1 --set pretrained=false"
    assert vlodtta(f"train in --model cifar10-resnet32 {recipe} --out mine.safetensors").code == 0
    assert vlodtta("classify in --model mine.safetensors --method test --out out").code == 0
    assert set() < set(read_predictions().label) - {"unknown"} <= {"fox", "owl"}


def test_classify_min_probability_moves_threshold_and_keeps_best_class(save_images, tiny_clip):
    save_images(*(f"in/{index}.png" for index in range(6)))
    accepted = vlodtta_lib.classify("in", "cat,dog", clip=tiny_clip, min_probability=0).table
    assert accepted.label.tolist() == accepted.best_class.tolist()
    threshold = accepted.probability.median()
    table = vlodtta_lib.classify("in", "cat,dog", clip=tiny_clip, min_probability=threshold).table
    assert (table.label == "unknown").tolist() == (table.probability < threshold).tolist()
    assert "unknown" in set(table.label) and set(table.best_class) <= {"cat", "dog"}


def test_classify_leaves_probability_empty_for_method_without_one(vlodtta, save_images):
    save_images("in/a.png", "in/b.png")
    assert vlodtta("classify in --classes cat,dog --method brightness --out out").code == 0
    assert read_predictions().probability.isna().all()
    assert set(read_predictions().best_class) <= {"cat", "dog"}


def test_classify_counts_videos_and_refuses_only_videos(vlodtta, save_images, save_video):
    save_images("in/a.png")
    save_video("in/clip.mp4", 2)
    result = vlodtta("classify in --classes cat,dog --method brightness --out out")
    assert result.code == 0 and "videos, which classify does not read: 1 (clip.mp4" in result.out
    result = vlodtta("classify in/clip.mp4 --classes cat,dog --method brightness --out out")
    assert result.code == 2 and "is a video" in result.err


def test_classify_writes_utf8_for_non_utf8_file_name(vlodtta, save_images):
    try:
        save_images("in/a.png", os.fsdecode(b"in/caf\xe9.png"))
    except OSError:
        pytest.skip("this file system refuses names that are not UTF-8")
    assert vlodtta("classify in --classes cat,dog --method brightness --out out").code == 0
    assert read_predictions().file.tolist() == ["a.png", "caf\\udce9.png"]
