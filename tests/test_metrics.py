import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import wpjax
from wpjax.metrics import scales, scores
from wpjax.metrics.gaussian import covariance_root, covered_classes, simulated_measures
from wpjax.metrics.isotonic import apply_isotonic, fit_isotonic
from wpjax.metrics.measures import masked_measures, ragged_measures

seeds = st.integers(0, 10_000)


def plain_measures(logits):
    softmax = special.softmax(logits, axis=1)
    mean = softmax.mean(axis=0)
    cosines = softmax @ mean / np.linalg.norm(softmax, axis=1) / np.linalg.norm(mean)
    counts = np.bincount(logits.argmax(axis=1))
    return (
        np.linalg.norm(np.cov(logits, rowvar=False)),
        np.arccos(np.minimum(cosines, 1)).std(ddof=1),
        1 - counts.max() / len(logits),
        stats.entropy(counts),
    )


@given(seeds, st.integers(2, 12), st.integers(2, 12))
def test_measures_match_their_definitions(seed, frames, classes):
    logits = 3 * np.random.default_rng(seed).standard_normal((2, 3, frames, classes))
    expected = [[plain_measures(scene) for scene in row] for row in logits]
    # The plain arccos is good to the square root of float64's precision.
    np.testing.assert_allclose(
        np.moveaxis(wpjax.scene_measures(logits), 0, -1), expected, atol=1e-7
    )


def test_small_angles_survive():
    # Softmax (1 − ε, ε) lies at an angle of ε, here about 1e-13 and 2e-13, from the first axis.
    small = np.exp(-30.0)
    logits = np.log([[1, small], [1, small], [1, 2 * small]])
    expected = np.std([small / 3, small / 3, 2 * small / 3], ddof=1)
    np.testing.assert_allclose(wpjax.scene_measures(logits).softmax_spread, expected, rtol=1e-6)


def test_tied_modes_one_frame_and_unequal_lengths():
    tied, single = np.eye(3)[[0, 1, 1, 0]], np.eye(3)[:1]
    measures = ragged_measures([tied, single])
    np.testing.assert_allclose(measures.non_mode, [0.5, 0])
    np.testing.assert_allclose(measures.entropy, [np.log(2), 0])
    assert np.isnan([measures.logit_spread[1], measures.softmax_spread[1]]).all()


def test_masked_frames_count_for_nothing_under_jit():
    logits = np.random.default_rng(0).standard_normal((8, 4), np.float32)
    expected = plain_measures(logits[:5].astype(float))
    np.testing.assert_allclose(
        jax.jit(masked_measures)(logits, np.arange(8) < 5), expected, rtol=1e-4
    )
    np.testing.assert_allclose(jax.jit(wpjax.scene_measures)(logits[:5]), expected, rtol=1e-4)


def test_nan_logits_are_refused_with_their_place():
    logits = np.zeros((2, 3, 4))
    logits[1, 2, 0] = np.nan
    with pytest.raises(wpjax.InputError, match=r"\(1, 2, 0\)"):
        wpjax.scene_measures(logits)


@given(seeds)
def test_scores_match_scipy(seed):
    rng = np.random.default_rng(seed)
    a, b, positive = rng.integers(5, size=30) / 4, rng.random(30), np.arange(30) < 12
    assert scores.pearson(a, b) == pytest.approx(stats.pearsonr(a, b).statistic)
    assert scores.spearman(a, b) == pytest.approx(stats.spearmanr(a, b).statistic)
    wins = stats.mannwhitneyu(a[positive], a[~positive]).statistic
    assert scores.auroc(a, positive) == pytest.approx(wins / (12 * 18))


def test_the_bootstrap_interval_of_a_mean_is_the_normal_one():
    values = np.random.default_rng(0).standard_normal(400)
    expected = values.mean() + np.array([-1.96, 1.96]) * values.std() / 20
    # A 2.5% quantile of 1,000 resamples has a standard error of 0.085 deviations of the mean.
    np.testing.assert_allclose(
        scores.bootstrap(lambda x: x.mean(axis=-1), values), expected, atol=4 * 0.085 / 20
    )


def test_without_flicker_correlations_are_null_in_valid_json():
    steady = wpjax.scene_measures(np.random.default_rng(0).random((6, 5, 3)) + np.array([9, 0, 0]))
    entropy = json.loads(json.dumps(scores.score(steady, steady), allow_nan=False))["entropy"]
    assert (entropy["mae"], entropy["pearson"], entropy["auroc"]) == (0, None, None)
    np.testing.assert_allclose(
        scores.summarize(steady)["flicker_interval"], [0, 1 - 0.025 ** (1 / 6)]
    )


def test_three_accuracies():
    found = scores.accuracies([np.array([0, 0, 0]) == 0, np.array([1, 0, 1, 1, 1]) == 1])
    assert found == {"anchors": 1, "frames": 7 / 8, "scenes": 0.5}


@given(seeds)
def test_argmax_probabilities_match_orthant_integrals(seed):
    rng = np.random.default_rng(seed)
    mean, factor = (
        rng.standard_normal(3),
        rng.standard_normal((3, 3)) * np.exp(rng.uniform(-3, 1, (3, 1))),
    )

    def orthants(covariance):
        differences = [np.delete(np.eye(3) - np.eye(3)[k], k, axis=0) for k in range(3)]
        return [
            stats.multivariate_normal(d @ mean, d @ covariance @ d.T).cdf([0, 0])
            for d in differences
        ]

    covariance = factor @ factor.T
    np.testing.assert_allclose(
        wpjax.argmax_probabilities(mean, covariance), orthants(covariance), atol=3e-3
    )
    independent = wpjax.argmax_probabilities(mean, covariance, independent=True)
    np.testing.assert_allclose(independent, orthants(np.diag(np.diag(covariance))), atol=1e-6)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("covariance", [np.ones((3, 3)), np.zeros((3, 3)), np.diag([1, 0, -1e-9])])
def test_degenerate_covariances_give_finite_results(covariance, independent):
    mean = np.array([[1.0, 0.5, 0]])
    probabilities = wpjax.argmax_probabilities(mean, covariance[None], independent=independent)
    assert probabilities.sum() == pytest.approx(1)
    if np.ptp(covariance) == 0 and not (independent and covariance.any()):
        np.testing.assert_allclose(probabilities, [[1, 0, 0]])
    elif covariance[1, 1] == 0:
        np.testing.assert_allclose(probabilities, [stats.norm.cdf([0.5, -0.5, -np.inf])], atol=1e-3)
    assert np.isfinite(simulated_measures(mean, covariance[None], [5])).all()


def test_simulated_scenes_recover_the_covariance_and_the_bias_of_few_frames():
    covariance = np.array([[[1, 0.9], [0.9, 4]]])
    root = covariance_root(covariance)
    np.testing.assert_allclose(root @ root, covariance, atol=1e-12)
    many, two = (simulated_measures(np.zeros((1, 2)), covariance, [n]) for n in (4096, 2))
    # 8,192 draws give a variance to 1.6%, and 128 pairs a mean non_mode to 0.022.
    np.testing.assert_allclose(many.logit_spread, np.linalg.norm(covariance), rtol=4 * 0.016)
    np.testing.assert_allclose([many.non_mode[0], two.non_mode[0]], [0.5, 0.25], atol=4 * 0.022)


def test_a_gaussian_covers_the_top_sixteen_of_many_classes():
    assert covered_classes(np.zeros((1, 64))).tolist() == [list(range(64))]
    assert covered_classes(np.arange(65.0)[None]).tolist() == [list(range(64, 48, -1))]


def test_scales_that_made_the_frames_are_recovered():
    rng, truth = np.random.default_rng(0), {"a": 3.0, "b": 0.2}
    factors = {name: rng.standard_normal((150, 4, 2), np.float32) for name in truth}
    shares = {name: factor @ factor.mT for name, factor in factors.items()}
    mean, root = rng.standard_normal((150, 4)), covariance_root(scales.combine(shares, truth))
    logits = mean[:, None] + rng.standard_normal((150, 24, 4)) @ root
    assert scales.fit_layer_scales(shares, list(logits)) == pytest.approx(truth, rel=0.1)

    gaussian = wpjax.Gaussian(mean, scales.combine(shares, truth) / 50, covered_classes(mean))
    measured = wpjax.scene_measures(logits)
    sweep = scales.sweep_global_scale(gaussian, measured, np.full(150, 24), measured._fields)
    assert sweep.best == pytest.approx(50, rel=0.25)  # Neighbouring scales differ by 16%.


def test_isotonic_curves_pool_what_is_out_of_order():
    x, y = np.arange(5.0), np.array([9, 1, 2, 6, 0.0])
    np.testing.assert_allclose(apply_isotonic(fit_isotonic(x, y), x), [9, 3, 3, 3, 0])
    np.testing.assert_allclose(apply_isotonic(fit_isotonic(x, y, median=True), x), [9, 2, 2, 2, 0])
    np.testing.assert_allclose(apply_isotonic(fit_isotonic(x, -y), x), [-9, -3, -3, -3, 0])
