import jax
import numpy as np
import pytest
from scipy import ndimage

from wpjax.imaging.changes import MILD, Change, apply_change, measure_change
from wpjax.methods.fused import look_at
from wpjax.methods.fused.combination import Combination
from wpjax.methods.fused.evidence import Evidence
from wpjax.metrics.measures import Measures, scene_measures

NOTHING = Change(*np.zeros(len(MILD), np.float32))
IMAGE = np.float32(
    0.4
    + 0.8
    * ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((32, 40, 3)), (2, 2, 0))
)
change_fn = jax.jit(apply_change)


def test_no_change_a_shift_and_a_gain():
    np.testing.assert_allclose(
        change_fn(IMAGE, NOTHING, 0.5, jax.random.key(0)), IMAGE.clip(0, 1), atol=1e-5
    )
    moved = change_fn(
        IMAGE,
        NOTHING._replace(shift_x=np.float32(0.1), exposure=np.log(np.float32(0.5))),
        0.5,
        jax.random.key(0),
    )
    np.testing.assert_allclose(moved[:, 4:], 0.5 * IMAGE[:, :-4].clip(0), atol=1e-5)


def test_a_lower_resolution_loses_fine_detail_and_keeps_coarse():
    stripes = np.zeros_like(IMAGE) + np.float32(0.1 * (-1) ** np.arange(40))[None, :, None]
    coarse = change_fn(
        IMAGE + stripes, NOTHING._replace(resolution=np.float32(-1)), 1.0, jax.random.key(0)
    )
    assert np.abs(coarse - IMAGE)[3:-3, 3:-3].mean() < 0.03


def test_a_known_change_is_measured():
    known = {
        "shift_x": 0.05,
        "shift_y": -0.04,
        "zoom": 0.08,
        "rotation": 0.06,
        "exposure": -0.3,
        "red": 0.05,
    }
    frame = change_fn(
        IMAGE, NOTHING._replace(**jax.tree.map(np.float32, known)), 1.0, jax.random.key(0)
    )
    measured = jax.jit(measure_change)(IMAGE, frame, 1.0, 0.0)._asdict()
    assert {name: float(measured[name]) for name in known} == pytest.approx(known, abs=0.01)


def test_fused_is_calibrated_and_improves_with_more_frames():
    rng = np.random.default_rng(0)
    spreads = rng.uniform(0.3, 1.5, (900, 1, 1))
    frames = 2 * rng.standard_normal((900, 1, 5)) + spreads * rng.standard_normal((900, 15, 5))
    samples = frames[:, 7:8] + 0.5 * spreads * rng.standard_normal((900, 24, 5))
    measured, (fit, held, test) = (
        np.array(scene_measures(frames)),
        np.split(np.arange(900), [100, 400]),
    )
    errors = []
    for count in (1, 5):
        evidence = Evidence(look_at(list(frames), count, 0), samples, np.zeros((900, 4)))
        fused, _ = Combination.fit(evidence.take(fit), frames[fit], Measures(*measured[:, fit]))
        fused = fused.calibrated(
            fused.predict(evidence.take(held)).measures, Measures(*measured[:, held])
        )
        posterior, truth = fused.predict(evidence.take(test)), measured[:, test]
        lower, upper = np.array(posterior.intervals)
        # 300 calibration and 500 test scenes leave a deviation of 0.022.
        np.testing.assert_allclose(
            ((lower <= truth) & (truth <= upper)).mean(axis=1), 0.9, atol=4 * 0.022
        )
        errors.append(np.abs(posterior.measures - truth).mean(axis=1))
    constant = np.abs(truth - np.median(truth, axis=1, keepdims=True)).mean(axis=1)
    assert (errors[0] < constant).all()
    assert (errors[1][2:] < 0.9 * errors[0][2:]).all()
