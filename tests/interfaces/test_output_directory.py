import json
from pathlib import Path

import pytest

from tests.interfaces.files import DETECT_OPTIONS, list_visible_files, read_files, read_image_names
from vlodtta_lib.api.outputs import OutputDirectory

CLASSIFY = "classify in --classes cat,dog --method brightness --out out"
EVALUATE = "evaluate in --method brightness --out out"
DETECT = f"detect in {DETECT_OPTIONS} --out out"


def test_rerun_removes_every_file_of_previous_run(vlodtta, save_images):
    save_images("day1/a.png", "day1/deep/b.png", "day2/c.png")
    vlodtta(f"detect day1 {DETECT_OPTIONS} --format yolo,csv,coco-results --out out")
    assert vlodtta(f"detect day2 {DETECT_OPTIONS} --out out").code == 0
    assert list_visible_files("out") == ["detections.json", "drawn/c.png"]
    assert vlodtta(f"detect day1 {DETECT_OPTIONS} --no-draw --out out").code == 0
    assert sorted(path.name for path in Path("out").iterdir()) == [".vlodtta-detect.json", "detections.json"]


def test_commands_keep_files_of_one_another(vlodtta, save_images):
    save_images("in/cat/a.png", "in/dog/b.png")
    assert [vlodtta(line).code for line in (DETECT, CLASSIFY, EVALUATE, DETECT)] == [0] * 4
    assert {"detections.json", "predictions.csv", "metrics.csv"} < set(list_visible_files("out"))


@pytest.mark.parametrize("is_rerun", [False, True])
@pytest.mark.parametrize(
    ("line", "name"), [(DETECT, "detections.json"), (CLASSIFY, "predictions.csv"), (EVALUATE, "metrics.csv")]
)
def test_file_written_or_edited_by_user_is_not_overwritten(vlodtta, save_images, line, name, is_rerun):
    save_images("in/cat/a.png", "in/dog/b.png")
    Path("out").mkdir()
    if is_rerun:
        vlodtta(line)
    with Path("out", name).open("a") as file:
        file.write("file,label\n")
    before = read_files("out")
    result = vlodtta(line)
    assert (result.code, read_files("out")) == (2, before)
    assert f"out/{name} exists" in result.err and "--out" in result.err


def test_rerun_keeps_files_that_user_added_or_edited(vlodtta, save_images):
    save_images("in/a.png", "in/b.png")
    vlodtta(DETECT)
    save_images("out/drawn/a.png", "out/drawn/mine.png")
    assert vlodtta(f"{DETECT} --no-draw").code == 0
    assert list_visible_files("out") == ["detections.json", "drawn/a.png", "drawn/mine.png"]


def test_yolo_export_is_not_mixed_with_labels_of_user(vlodtta, save_images):
    save_images("in/a.png")
    Path("out/labels").mkdir(parents=True)
    Path("out/labels/other.txt").write_text("0 0.5 0.5 1 1")
    result = vlodtta(f"{DETECT} --format yolo")
    assert result.code == 2 and "out/labels exists" in result.err


def test_rerun_replaces_outputs_of_version_0_1(vlodtta, save_images):
    save_images("in/cat/a.png", "in/dog/b.png")
    save_images("out/drawn/old.webp.jpg", "out/drawn/cat/a.png", "out/drawn/mine.png")
    Path("out/drawn/.vlodtta-drawn").touch()
    coco = {"info": {"description": "vlodtta detect", "version": "1"}, "images": [{"file_name": "old.webp"}]}
    Path("out/detections.json").write_text(json.dumps(coco))
    Path("out/predictions.csv").write_text("file,label,score\nold.webp,cat,0.5\n")
    Path("out/metrics.csv").write_text("method,mAP,AP50,AP75,mAP_low,mAP_high\nzero-shot,1,1,1,1,1\n")
    assert [vlodtta(line).code for line in (DETECT, CLASSIFY, EVALUATE)] == [0] * 3
    assert list_visible_files("out/drawn") == ["cat/a.png", "dog/b.png", "mine.png"]
    assert read_image_names("out") == ["cat/a.png", "dog/b.png"]


def test_failed_write_leaves_previous_results_unchanged(vlodtta, save_images, monkeypatch):
    def fill_disk(path, data):
        path.write_text("{")
        raise OSError(28, "No space left on device")

    save_images("in/a.png")
    vlodtta(DETECT)
    before = read_files("out")
    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    result = vlodtta(DETECT)
    assert result.code == 2 and "detections.json" in result.err and "No space left" in result.err
    assert read_files("out") == before


def write_run(text, names):
    with OutputDirectory("out", "test", names) as output:
        for name in names:
            output.write_text(name, text)


def test_kill_at_any_step_leaves_one_run_and_allows_rerun(monkeypatch, tmp_path_factory):
    """The directory's state before every file operation is what a kill at that moment would leave."""
    old_names, new_names = ["main.txt", "d/a.txt", "d/e/b.txt"], ["main.txt", "d/a.txt", "f/c.txt"]
    write_run("old", old_names)
    states = []

    def record_state_before(operation):
        def run_operation(*arguments, **options):
            states.append(read_files("out"))
            return operation(*arguments, **options)

        return run_operation

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir", "mkdir", "touch", "write_bytes"):
            patch.setattr(Path, name, record_state_before(getattr(Path, name)))
        write_run("new", new_names)

    assert len(states) > 20
    for state in states:
        monkeypatch.chdir(tmp_path_factory.mktemp("state"))
        for path, content in state.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        names = list_visible_files("out")
        assert len({Path("out", name).read_text() for name in names}) <= 1
        assert "main.txt" not in names or set(names) in (set(old_names), set(new_names))
        write_run("third", ["main.txt", "d/z.txt"])
        assert list_visible_files("out") == ["d/z.txt", "main.txt"]
        assert not list(Path("out").glob(".*staging*"))
