import gc
import pickle
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vlodtta_lib
from tests.interfaces.files import DETECT_OPTIONS, list_visible_files, read_coco, read_image_names
from vlodtta_lib.api import video
from vlodtta_lib.detection import episode


def detect_all(inputs, method="vlod-tta", **options):
    return vlodtta_lib.detect(inputs, "cat,dog", detector="quadrants", method=method, min_score=0, **options)


def read_frames(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.mark.parametrize("method", ["vlod-tta", "running-mean"])
@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_video_frames_give_results_of_equal_images(save_video, name, method):
    frames = save_video(name, 40)
    table = detect_all(name, method, frame_stride=3).table
    expected = detect_all(frames[::3], method).table
    np.testing.assert_allclose(table.score, expected.score, atol=0.01 if method == "running-mean" else 1e-6)
    assert set(table.file) == {name}
    assert table.frame.unique().tolist() == list(range(0, 40, 3))
    np.testing.assert_allclose(table.time, table.frame.astype(float) / 10)


def test_detect_writes_annotated_video_and_detections_per_frame(vlodtta, save_video):
    save_video("clip.mov", 7, size=(131, 65))
    result = vlodtta(
        f"detect clip.mov {DETECT_OPTIONS} --min-score 0 --frame-stride 3 --format csv,yolo --out out"
    )
    assert result.code == 0 and "Video frames: 3." in result.out and "passes over: 4 of 7" in result.out
    images = read_coco("out")["images"]
    assert [(image["frame"], image["time"]) for image in images] == [(0, 0), (3, 0.3), (6, 0.6)]
    assert {(image["video"], image["width"], image["height"]) for image in images} == {("clip.mov", 131, 65)}
    assert pd.read_csv("out/detections.csv").frame.unique().tolist() == [0, 3, 6]
    assert "labels/clip.mov/000003.txt" in list_visible_files("out")

    frames, detected = read_frames("out/drawn/clip.mov.mp4"), detect_all("clip.mov", frame_stride=3)
    assert [time for time, _ in frames] == pytest.approx([0, 0.3, 0.6])
    for index, (_, pixels) in enumerate(frames):
        drawn, original = detected.picture(index), list(detected.samples.values())[index].load()
        errors = [
            np.abs(np.asarray(image.resize((132, 66)), int) - pixels).mean() for image in (drawn, original)
        ]
        assert errors[0] < 12 and errors[0] < errors[1]


def test_video_inside_directory_is_processed_and_its_output_is_no_input(vlodtta, save_images, save_video):
    save_images("in/a.png")
    save_video("in/deep/clip.MP4", 2)
    for _ in range(2):
        assert vlodtta(f"detect in {DETECT_OPTIONS} --out in").code == 0
        assert read_image_names("in") == ["a.png", "deep/clip.MP4/000000.jpg", "deep/clip.MP4/000001.jpg"]
    assert list_visible_files("in/drawn") == ["a.png", "deep/clip.MP4"]


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_video_is_rotated_as_a_player_shows_it(save_video, rotation):
    (frame,) = save_video("phone.mp4", 1, rotation)
    (sample,) = detect_all("phone.mp4").samples.values()
    np.testing.assert_array_equal(sample.load(), np.rot90(frame, rotation // 90))
    assert sample.read_size() == sample.load().size


def test_unreadable_video_is_reported_and_other_inputs_are_processed(vlodtta, save_images):
    save_images("in/a.png")
    Path("in/broken.mp4").write_text("no video")
    result = vlodtta(f"detect in {DETECT_OPTIONS} --out out")
    assert (result.code, read_image_names("out")) == (1, ["a.png"])
    assert read_coco("out")["info"]["skipped"][0].startswith("broken.mp4 cannot be read as a video")
    result = vlodtta(f"detect in/broken.mp4 {DETECT_OPTIONS} --out out")
    assert (result.code, len(result.err.splitlines())) == (2, 1)


@pytest.mark.parametrize("name", ["clip.avi", "clip.mkv"])
def test_truncated_video_keeps_its_first_frames_and_is_reported(vlodtta, save_video, name):
    save_video(name, 60, size=(64, 64))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    result = vlodtta(f"detect {name} {DETECT_OPTIONS} --out out")
    assert 5 < len(read_image_names("out")) < 60
    assert result.code == 1 and "truncated" in result.err


def test_video_rerun_is_stored_until_file_changes(save_video, monkeypatch):
    save_video("clip.mp4", 4, size=(24, 16))
    expected = detect_all("clip.mp4").table
    calls, adapt = [], episode.adapt
    monkeypatch.setattr(episode, "adapt", lambda *arguments: calls.append(1) or adapt(*arguments))
    assert detect_all("clip.mp4").table.equals(expected) and not calls
    save_video("clip.mp4", 4, size=(26, 16))
    detect_all("clip.mp4")
    assert len(calls) == 4


def test_video_holds_bounded_frame_count_and_is_decoded_three_times(save_video, monkeypatch):
    frame_count, size = 120, (34, 18)
    save_video("clip.mp4", frame_count, size=size)
    live_counts, pass_count, decode_frames = [], [], video._decode_frames

    def count_live_frames(source):
        pass_count.append(1)
        for index, frame in enumerate(decode_frames(source)):
            if index == frame_count - 1:
                objects = [item for item in gc.get_objects() if type(item) in (Image.Image, av.VideoFrame)]
                live_counts.append(sum((item.width, item.height) == size for item in objects))
            yield frame

    monkeypatch.setattr(video, "_decode_frames", count_live_frames)
    assert len(detect_all("clip.mp4", "zero-shot", out="out").detections) == frame_count
    assert len(pass_count) == 3  # to scan, to detect and to draw
    assert 0 < max(live_counts) < 40


def test_video_frames_load_in_any_order_after_pickling(save_video):
    frames = save_video("clip.mp4", 50)
    samples = video.scan_video(video.Video("clip.mp4", Path("clip.mp4"), frame_stride=2))
    samples = pickle.loads(pickle.dumps(samples))  # as a worker process receives them
    with video.cache_decoders():
        for index in (24, 20, 0, 1, 24):
            np.testing.assert_array_equal(samples[index].load(), frames[2 * index])
