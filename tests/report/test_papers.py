import pytest

from vlodtta_lib.data import DetectionData, StreamData
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cells import DetectionCell, OpenWorldCell
from vlodtta_lib.report import papers
from vlodtta_lib.report.claims import get_claim
from vlodtta_lib.report.papers_errata import list_errata
from vlodtta_lib.report.papers_lookup import find_paper_score

ARTISTIC = "data in ['watercolor2k', 'clipart1k', 'comic2k']"
YOLO, DINO = "detector == 'yolo-world-s'", "detector == 'grounding-dino-t'"
ABLATIONS = (5, 6, 9, 10, 11)


def test_list_table_numbers_covers_every_table_of_results():
    assert papers.list_table_numbers("vlod-tta") == [n for n in range(1, 20) if n != 10]
    assert papers.list_table_numbers("vlbo") == list(range(1, 26))


@pytest.mark.parametrize(
    ("paper", "number", "cell", "metric", "paper_value"),
    [
        ("vlod-tta", 1, f"{DINO} and data == 'comic2k' and method == 'dpe'", "AP50", 53.3),
        ("vlod-tta", 2, "corruption == 'glass_blur' and method == 'vlod-tta'", "AP50", 22.5),
        ("vlod-tta", 7, "size == 1024 and method == 'zero-shot'", "mAP", 28.5),
        ("vlod-tta", 9, "method == 'vpt'", "trainable_millions", 3.93),
        ("vlod-tta", 15, "severity == 4 and corruption == 'pixelate' and method == 'vlod-tta'", "mAP", 11.9),
        ("vlbo", 1, "known == 'cifar100-c' and outliers == 'svhn' and method == 'neglabel'", "ACC_O", 51.53),
        ("vlbo", 2, "outliers == 'mnist' and method == 'test'", "ACC_H", 19.04),
        ("vlbo", 5, "outliers == 'mnist' and AF and not SA", "ACC_H", 12.83),
        ("vlbo", 23, "outliers == 'mnist' and ratio == 0.3", "ACC_H", 60.01),
    ],
)
def test_table_values_are_as_printed(paper, number, cell, metric, paper_value):
    assert papers.table(paper, number).query(cell)[metric].item() == paper_value


@pytest.mark.parametrize("number", [2, 13, 15, 16, 17, 18, 19])
def test_table_rows_agree_with_printed_averages(number):
    rows = papers.table("vlod-tta", number)
    *keys, metric = rows.columns.drop("corruption")
    wide = rows.pivot(index=keys, columns="corruption", values=metric)
    assert (wide.pop("average") - wide.mean(axis=1)).abs().max() < 0.1


def test_table_rejects_an_unknown_number():
    with pytest.raises(UserError, match=r"VLOD-TTA '10'.*9, 11"):
        papers.table("vlod-tta", 10)


def make_method_queries(treatment, control):
    return f"method == '{treatment}'", f"method == '{control}'"


OVER_ZERO_SHOT = make_method_queries("vlod-tta", "zero-shot")
QUOTED = [
    ("vlod-style", [1], f"{YOLO} and {ARTISTIC}", *OVER_ZERO_SHOT),
    ("vlod-style", [1], f"{DINO} and {ARTISTIC}", *OVER_ZERO_SHOT),
    ("vlod-driving-and-dark", [1], f"{YOLO} and not {ARTISTIC}", *OVER_ZERO_SHOT),
    ("vlod-driving-and-dark", [1], f"{DINO} and not {ARTISTIC}", *OVER_ZERO_SHOT),
    ("vlod-pascal-c", [2], "corruption != 'average'", *OVER_ZERO_SHOT),
    ("vlod-coco-c", [15], "corruption != 'average'", *OVER_ZERO_SHOT),
    ("vlod-aquarium", [14], YOLO, *OVER_ZERO_SHOT),
    ("vlod-beats-baselines", [1], YOLO, *make_method_queries("vlod-tta", "adapter")),
    ("vlod-larger-detectors", [11], "detector == 'yolo-world-l'", *OVER_ZERO_SHOT),
    ("vlod-larger-detectors", [11], "detector == 'grounding-dino-b'", *OVER_ZERO_SHOT),
    ("vlod-iwe", [3], YOLO, *make_method_queries("iwe", "adapter")),
    ("vlod-ips", [3], YOLO, *make_method_queries("vlod-tta", "iwe")),
    ("vlod-iwpl", [8], YOLO, *make_method_queries("iwpl", "pseudo-label")),
    ("vlbo-beats-classifier-baselines", [1, 2, 3, 4], "table > 0", *make_method_queries("vlbo", "test")),
    ("vlbo-beats-clip-baselines", [1, 2, 3, 4], "table > 0", *make_method_queries("vlbo", "watt")),
    ("vlbo-imagenet-margin", [2], "outliers == 'noise'", *make_method_queries("vlbo", "neglabel")),
    ("vlbo-clip-rn50", [12, 13, 14, 15, 16], "table > 0", *make_method_queries("vlbo", "clip")),
    ("vlbo-af", ABLATIONS, "SA", "AF", "not AF"),
    ("vlbo-sa", ABLATIONS, "AF", "SA", "not SA"),
    ("vlbo-mse", ABLATIONS, "not AF and not SA", "MSE", "not MSE"),
    ("vlbo-ratio-stable", [21, 22, 23, 24, 25], "table > 0", "ratio == 0.1", "ratio == 1"),
]


@pytest.mark.parametrize(("claim_id", "numbers", "where", "treatment", "control"), QUOTED)
def test_claim_quotes_the_gain_of_its_tables(claim_id, numbers, where, treatment, control):
    claim = get_claim(claim_id)
    rows = papers.read_tables(claim.paper, *numbers).query(where)
    gain = rows.query(treatment)[claim.metric].mean() - rows.query(control)[claim.metric].mean()
    assert f"{gain:+.1f}" in claim.paper_result


def test_list_errata_finds_misprints_and_ignores_rounding():
    sentences = list_errata("vlbo")
    harmonic = [sentence for sentence in sentences if "prints ACC_H" in sentence]
    assert "77.92" in harmonic[0] and "give 77.29" in harmonic[0]
    assert sum(sentence.startswith("Table 15") for sentence in harmonic) == 3
    assert len(harmonic) == 11
    assert any("45.2 in Table 12 and 45.4" in sentence for sentence in list_errata("vlod-tta"))


GLASS_BLUR = DetectionData("voc2012-val-sample", corruptions=("all:4",), only=("glass_blur:4",))
SNOWY_IMAGENET = StreamData("imagenet-sample", "mnist", corruption="snow:5")


@pytest.mark.parametrize(
    ("cell", "changes", "metric", "expected"),
    [
        (
            DetectionCell(DetectionData("comic2k"), "dpe", "grounding-dino-t"),
            {},
            "AP50",
            (53.3, "grounding-dino-t", True),
        ),
        (DetectionCell(GLASS_BLUR, "vlod-tta", "yolov5n"), {}, "AP50", (22.5, "yolo-world-s", False)),
        (
            DetectionCell(DetectionData("clipart1k"), "vlod-tta"),
            {"sites": "norm"},
            "mAP",
            (28.3, "yolo-world-s", False),
        ),
        (
            DetectionCell(DetectionData("voc2007"), "zero-shot", "yolo-world-s"),
            {},
            "AP50",
            (78.6, "yolo-world-s", True),
        ),
        (DetectionCell(DetectionData("clipart1k"), "vlod-tta"), {"gamma": 2}, "mAP", None),
        (DetectionCell(DetectionData("voc2007", corruptions=("all:4",)), "vlod-tta"), {}, "AP50", None),
        (OpenWorldCell(SNOWY_IMAGENET, "test", "resnet50"), {}, "ACC_H", (19.04, "resnet50", True)),
        (
            OpenWorldCell(SNOWY_IMAGENET, "vlbo", "resnet18"),
            {"experts": "source"},
            "ACC_H",
            (12.83, "resnet50", False),
        ),
        (
            OpenWorldCell(StreamData("imagenet-c", "mnist-train", ratio=0.3), "vlbo", "resnet50"),
            {"ratio": 0.3},
            "ACC_H",
            (60.01, "resnet50", True),
        ),
        (OpenWorldCell(StreamData("imagenet-sample", "mnist"), "test", "resnet50"), {}, "ACC_H", None),
    ],
)
def test_find_paper_score_matches_data_method_and_settings(cell, changes, metric, expected):
    assert find_paper_score(cell, changes, metric) == expected
