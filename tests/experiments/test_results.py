from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.interval_coverage import measure_coverage
from tests.experiments.fakes import SyntheticData, create_detection_cell, create_stream_cell
from tests.experiments.test_detection_metrics import create_random_dataset
from vlodtta_lib.detection.metrics import match_detections
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments import statistics
from vlodtta_lib.experiments.results import paired_gain, paired_gain_difference, select_pairs
from vlodtta_lib.openworld.metrics import OpenSetEvaluator


def create_evaluator(truths, labels, scores, best=None):
    return OpenSetEvaluator(*(item and np.array(item) for item in (truths, labels, scores, best)))


def test_acc_i_requires_acceptance_and_the_correct_class():
    truths, labels, best = [0, 1, 1, 0, -1, -1], [0, 0, -1, -1, -1, 1], [0, 0, 1, 0, 0, 1]
    actual = create_evaluator(truths, labels, [6, 5, 2, 1, 2, 4], best).metrics()
    assert actual == pytest.approx(
        {"ACC_I": 25, "ACC_O": 50, "ACC_H": 100 / 3, "AUROC": 56.25, "accuracy": 75}
    )


def test_metrics_are_nan_without_known_images_or_outliers():
    def get_defined_metrics(*arrays):
        return {
            name: value for name, value in create_evaluator(*arrays).metrics().items() if not np.isnan(value)
        }

    assert get_defined_metrics([0, 1], [0, -1], [1, 1]) == {"ACC_I": 50, "accuracy": 50}
    assert get_defined_metrics([-1, -1], [0, -1], [1, 1]) == {"ACC_O": 50}
    assert get_defined_metrics([0, -1], [-1, 0], [1, 1]) == {
        "ACC_I": 0,
        "ACC_O": 0,
        "ACC_H": 0,
        "AUROC": 50,
        "accuracy": 0,
    }


def test_weighted_auroc_equals_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    truths, weights = rng.integers(-1, 2, 60), rng.poisson(1, (60, 3))
    scores = (rng.normal(size=60) + (truths >= 0)).round(1)
    expected = [100 * roc_auc_score(truths >= 0, scores, sample_weight=item) for item in weights.T]
    assert OpenSetEvaluator(truths, truths, scores).weighted(weights)["AUROC"] == pytest.approx(expected)


def compute_mean_interval(values, sources):
    draws = statistics.compute_bootstrap_draws(
        lambda weights: {"mean": values @ weights / weights.sum(0)}, sources
    )
    return statistics.compute_gain_interval(draws["mean"], len(set(sources)))


def test_interval_has_the_analytic_width_with_or_without_image_copies():
    values, names = np.random.default_rng(0).normal(size=400), [str(index) for index in range(400)]
    once = compute_mean_interval(values, names)
    assert once.value == pytest.approx(values.mean())
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert compute_mean_interval(np.tile(values, 3), names * 3) == pytest.approx(once)


@pytest.mark.parametrize("differing", [1, 2, 10])
@pytest.mark.parametrize("sign", [1, -1])
def test_interval_includes_zero_for_a_gain_on_one_or_two_images(differing, sign):
    gains = sign * 100.0 * (np.arange(30) < differing)
    for trial in range(20):
        _, low, high, _ = compute_mean_interval(gains, [f"{trial}-{index}" for index in range(30)])
        assert (low <= 0 <= high) == (differing < 10)


def test_average_repeats_adds_the_variance_between_runs():
    draws = statistics.average_repeats([np.full(1 + statistics.DRAWS, value) for value in (10.0, 20.0, 60.0)])
    value, low, high, _ = statistics.compute_metric_interval(draws, 100)
    standard_error = np.std([10, 20, 60]) / np.sqrt(3)
    assert (value, high - low) == pytest.approx((30, 2 * 1.984 * standard_error), rel=0.06)
    assert statistics.compute_gain_interval(draws, 100) == pytest.approx((30, 10, 60, 100), abs=1)


def test_metric_interval_is_a_t_interval_within_the_metric_range():
    biased_draws = np.resize([53.0, 57.0], statistics.DRAWS)  # with a standard deviation of 2
    interval = statistics.compute_metric_interval(np.append(50, biased_draws), 30)
    assert interval == pytest.approx((50, 50 - 4.09, 50 + 4.09, 30), abs=0.01)
    assert statistics.compute_metric_interval(np.append(1, biased_draws), 30).low == 0


def test_gain_interval_takes_expanded_percentiles_and_contains_the_value():
    draws = np.linspace(0, 100, statistics.DRAWS)
    assert statistics.compute_gain_interval(np.append(40, draws), 10**6)[1:3] == pytest.approx(
        (2.5, 97.5), abs=0.01
    )
    assert statistics.compute_gain_interval(np.append(40, draws), 30)[1:3] == pytest.approx(
        (1.88, 98.12), abs=0.01
    )
    assert statistics.compute_gain_interval(np.append(-1, draws), 30).low == -1
    assert np.isnan(statistics.compute_gain_interval(np.append(40, draws), 29)[1:3]).all()


def test_frame_states_the_protocol_and_the_metrics(run):
    data = SyntheticData(30, corruptions=("contrast:1", "brightness:1"))
    results = run(
        [create_detection_cell("iwe", data, settings={"rate": 0.1}, seed=3, tags={"table": "=1+1"})]
    )
    row = results.frame().iloc[0]
    stated = ["table", "data", "model", "method", "settings", "seed", "n", "images", "not_run"]
    assert row[stated].tolist() == ["=1+1", "squares", "quadrants", "iwe", "rate=0.1", 3, 30, 60, ""]
    assert row.mAP == pytest.approx(
        match_detections(data.load().truths, results.predictions(), 2).metrics()["mAP"]
    )
    assert row.mAP_low < row.mAP < row.mAP_high
    assert results.by_class().set_index("class").mAP[["cat", "dog"]].mean() == pytest.approx(row.mAP)


@pytest.mark.parametrize("image_count", [1, 29])
def test_interval_is_omitted_under_30_images(image_count, run):
    value, low, high, n = run([create_detection_cell(data=SyntheticData(image_count))]).interval("mAP")
    assert (np.isfinite([value, low, high]).tolist(), n) == ([True, False, False], image_count)


def test_metrics_are_recomputed_when_labels_change(run):
    class Relabelled(SyntheticData):
        def load(self):
            loaded = super().load()
            for truth in loaded.truths:
                truth.labels[:] = 1 - truth.labels
            return loaded

    original, relabelled = (
        run([create_detection_cell(data=data)]) for data in (SyntheticData(), Relabelled())
    )
    assert original.interval("mAP").value != relabelled.interval("mAP").value


@pytest.fixture
def two_methods(run):
    sets = [SyntheticData(30), SyntheticData(30, name="others", first=40), SyntheticData(name="missing")]
    return run(
        [create_detection_cell(method, data) for data in sets for method in ("zero-shot", "running-mean")]
    )


def test_paired_gain_is_the_mean_over_the_sets_that_ran(two_methods):
    control, treatment = two_methods.where(method="zero-shot"), two_methods.where(method="running-mean")
    gain, alone = paired_gain(treatment, control, "mAP"), control.interval("mAP")
    assert gain.value == pytest.approx((treatment.frame().mAP - control.frame().mAP).mean())
    assert gain.n == 60
    assert 0 < gain.high - gain.low < (alone.high - alone.low) / 2
    assert paired_gain(control, control, "mAP") == (0, 0, 0, 60)
    assert paired_gain(treatment.where(data="others"), control, "mAP").n == 30
    assert paired_gain(treatment.where(data="missing"), control, "mAP").n == 0


def test_interval_counts_an_image_in_two_sets_once(run):
    cells = [create_detection_cell(data=SyntheticData(30, name=name)) for name in ("first", "second")]
    assert run(cells).interval("mAP") == run(cells[:1]).interval("mAP")


def test_results_refuse_invalid_comparisons(two_methods):
    with pytest.raises(UserError, match="more than one method"):
        paired_gain(two_methods, two_methods.where(method="zero-shot"), "mAP")
    with pytest.raises(UserError, match="share no data"):
        paired_gain(two_methods.where(data="others"), two_methods.where(data="squares"), "mAP")
    with pytest.raises(UserError, match="Did you mean 'mAP'"):
        two_methods.where(method="zero-shot").interval("MAP")
    with pytest.raises(UserError, match="Did you mean 'method'"):
        two_methods.where(metod="zero-shot")


def test_each_model_is_two_methods_with_itself_unless_the_control_has_only_one(run, tmp_path):
    (tmp_path / "opposite").write_text("-4")
    usual = run([create_detection_cell(data=SyntheticData(30))])
    opposite = run([create_detection_cell(data=SyntheticData(30), weights=tmp_path / "opposite")])
    assert paired_gain(usual + opposite, usual, "mAP")[:3] == (0, 0, 0)
    assert paired_gain(usual + opposite, opposite + usual, "mAP")[:3] == (0, 0, 0)
    difference = opposite.interval("mAP").value - usual.interval("mAP").value
    assert paired_gain(opposite, usual, "mAP").value == pytest.approx(difference) != 0


def test_summary_pools_stream_orders(run):
    cells = [
        create_stream_cell(data=SyntheticData(30, seed=seed), settings={"batch_size": n})
        for n in (4, 30)
        for seed in range(3)
    ]
    results = run(cells)
    summary, frame = results.summary(), results.frame()
    assert summary[["runs", "n"]].to_numpy().tolist() == [[3, 30], [3, 30]]
    assert summary.ACC_H.tolist() == pytest.approx([frame.ACC_H[:3].mean(), frame.ACC_H[3:].mean()])
    gain = paired_gain(results.where(batch_size=4), results.where(batch_size=[30]), "ACC_H")
    assert gain.value == pytest.approx(summary.ACC_H[0] - summary.ACC_H[1])


def test_paired_gain_pairs_streams_that_differ_only_in_ratio(run):
    few, many = run([create_stream_cell(data=SyntheticData(30, ratio=0.1))]), run([create_stream_cell()])
    assert paired_gain(few, many, "ACC_I") == (0, 0, 0, 30)


def test_select_takes_the_tags_of_an_equal_cell(two_methods):
    chosen = two_methods.select([replace(two_methods.cells[1], tags={"figure": 2})]).frame()
    assert chosen.loc[0, ["figure", "method", "data"]].tolist() == [2, "running-mean", "squares"]


def test_calibration_error_weights_bins_by_their_images():
    probabilities, events = np.array([0.9, 0.9, 0.2, 1.0]), np.array([True, False, False, True])
    weights = np.array([[1, 1, 1, 1], [1, 0, 2, 0]]).T
    expected = [100 * (0.8 + 0.2) / 4, 100 * (0.1 + 0.4) / 3]
    assert statistics.compute_calibration_error(probabilities, events, weights) == pytest.approx(expected)


def test_interval_of_a_paired_gain_has_nominal_coverage():
    truths, detections = create_random_dataset(0, images=300, classes=3, objects=2, detections=6)
    generator = np.random.default_rng(1)
    rescored = [
        replace(image, scores=image.scores + generator.normal(0, 0.3, len(image))) for image in detections
    ]
    control, treatment = (match_detections(truths, side, 3) for side in (detections, rescored))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "DRAWS", 127)
        coverages = measure_coverage({"rescored": treatment}, control, subset_size=40, trial_count=300)
    assert all(92 <= coverage <= 98 for coverage in coverages.values()), coverages


def test_corruptions_of_a_set_are_averaged_before_sets(run):
    datasets = [SyntheticData(30, corruptions=(name,)) for name in ("contrast:5", "brightness:5")]
    results = run([create_detection_cell(data=data) for data in [*datasets, SyntheticData(30, first=40)]])
    contrast, brightness, other = results.frame().mAP
    assert results.interval("mAP").value == pytest.approx(((contrast + brightness) / 2 + other) / 2)


def test_gain_difference_is_paired_by_source_image(run):
    def run_pair(data):
        return tuple(run([create_detection_cell(method, data)]) for method in ("running-mean", "zero-shot"))

    shifted, clean = run_pair(SyntheticData(40, corruptions=("contrast:5",))), run_pair(SyntheticData(40))
    difference = paired_gain_difference(shifted, clean, "mAP")
    assert difference.value == pytest.approx(
        paired_gain(*shifted, "mAP").value - paired_gain(*clean, "mAP").value
    )
    assert difference.low < difference.value < difference.high
    assert paired_gain_difference(shifted, run_pair(SyntheticData(name="missing")), "mAP").n == 0
    assert paired_gain_difference(clean, run_pair(SyntheticData(40, name="copy")), "mAP") == (0, 0, 0, 40)


def test_select_pairs_returns_the_cells_that_a_gain_compares(two_methods):
    groups = two_methods.group_by("method")
    assert list(groups) == [("zero-shot",), ("running-mean",)]
    treatment, control = select_pairs(
        groups["running-mean",], groups["zero-shot",].where(data=["others", "missing"])
    )
    assert (treatment.cells, control.cells) == (two_methods.cells[3:4], two_methods.cells[2:3])
    assert not any(select_pairs(two_methods.where(data="others"), two_methods.where(data="squares")))
    assert len(two_methods.drop_not_run()) == 4


def test_interval_of_a_span_scores_that_part_of_the_stream(run):
    results = run([create_stream_cell(data=SyntheticData(90))])
    labels, prediction = results.get_dataset().labels, results.predictions()
    expected = OpenSetEvaluator(labels[30:60], prediction.labels[30:60], prediction.scores[30:60]).metrics()
    actual = results.interval("ACC_H", span=(1 / 3, 2 / 3))
    assert (actual.value, actual.n) == (pytest.approx(expected["ACC_H"]), 30)
