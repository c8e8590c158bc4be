"""Time RAPS beside TorchCP and MAPIE, and then the whole load of the post on prediction sets.

    pip install -r benchmarks/requirements.txt
    python benchmarks/sets.py

All get the same float32 outputs and the same given parameters, and draw randomised sets. MAPIE
takes probabilities, whose softmax is not charged to it. It has no option to give RAPS's parameters,
so they are set on its fitted score. About three minutes on two cores.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
from scipy import special

import wpjax

ALPHA, K_REG, PENALTY = 0.1, 2, 0.01
CASES = {10: (500_000, 20), 1000: (10_000, 5)}  # Classes: the rows, and the target speed-up.
WHOLE_LOAD_TARGETS = "under 120 s and 2,048 MiB"


def outputs(
    rows: int, classes: int, seed: int, labels: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Logits of a classifier that is right on most rows."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows) if labels is None else labels
    logits = 2.5 * rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), labels] += 3 + 1.3 * np.log(classes)
    return logits, labels


def ours(logits: np.ndarray, labels: np.ndarray, new: np.ndarray) -> Callable[[], Any]:
    raps = wpjax.calibrate_raps(
        logits, labels, ALPHA, k_reg=K_REG, penalty=PENALTY, allow_empty=True
    )
    return lambda: raps.sets(new)


def torchcp(logits: np.ndarray, labels: np.ndarray, new: np.ndarray) -> Callable[[], Any]:
    import torch
    from torchcp.classification.predictor import SplitPredictor
    from torchcp.classification.score import RAPS

    predictor = SplitPredictor(
        RAPS(penalty=PENALTY, kreg=K_REG, randomized=True), alpha=ALPHA, device="cpu"
    )
    predictor.calculate_threshold(torch.from_numpy(logits), torch.from_numpy(labels), ALPHA)
    return lambda: predictor.predict_with_logits(torch.from_numpy(new)).numpy()


def mapie(logits: np.ndarray, labels: np.ndarray, new: np.ndarray) -> Callable[[], Any]:
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Given(ClassifierMixin, BaseEstimator):
        def fit(self, *_: Any) -> "Given":
            self.classes_ = np.arange(logits.shape[1])
            return self

        def predict_proba(self, x: np.ndarray) -> np.ndarray:
            return x

        def predict(self, x: np.ndarray) -> np.ndarray:
            return x.argmax(axis=1)

    warnings.simplefilter("ignore")
    classifier = SplitConformalClassifier(
        Given().fit(), 1 - ALPHA, "raps", prefit=True, random_state=0
    )
    classifier.conformalize(special.softmax(logits, axis=1), labels)
    score = classifier._mapie_classifier.conformity_score_function_
    score._find_lambda_star = lambda *_, **__: (
        setattr(score, "k_star", np.array([K_REG])) or PENALTY
    )
    probabilities, options = special.softmax(new, axis=1), {"include_last_label": "randomized"}
    return lambda: classifier.predict_set(probabilities, options)[1][..., 0]


CONTENDERS = {"wpjax": ours, "TorchCP": torchcp, "MAPIE": mapie}


def time_sets(contender: str, classes: int) -> dict[str, float]:
    new, labels = outputs(CASES[classes][0], classes, seed=1)
    timing = harness.clock(CONTENDERS[contender](*outputs(20_000, classes, seed=0), new), seconds=3)
    report = wpjax.set_report(timing["result"], labels)
    return {
        "rate": len(new) / timing["warm"],
        "first": timing["first"],
        "coverage": report.coverage,
        "size": report.mean_size,
    }


def time_whole_load() -> dict[str, float]:
    """1,001 networks of 12 snapshots. Four arrays stand for them, so that no reading is timed."""
    labels = outputs(60_000, 10, seed=0)[1]
    pool = [
        np.stack([outputs(60_000, 10, 12 * i + j, labels)[0] for j in range(12)]) for i in range(4)
    ]
    start = time.perf_counter()
    entries = wpjax.rank({str(i): pool[i % 4] for i in range(1001)}, labels, temperature=1.0)
    sets = sum(len(entry["snapshot_marks"]) * entry["rows"] for entry in entries)
    return {"seconds": time.perf_counter() - start, "sets": sets, "bytes": harness.peak_bytes()}


def compare() -> None:
    for classes, (rows, target) in CASES.items():
        harness.print_header(
            f"K = {classes}, {rows:,} rows",
            "sets a second",
            "first call, s",
            "coverage",
            "mean size",
        )
        rates = {}
        for name in CONTENDERS:
            if isinstance(
                x := harness.in_own_process(__file__, ["--worker", name, str(classes)], 300), str
            ):
                raise SystemExit(f"{name}: {x}")
            harness.print_row(
                name,
                f"{x['rate']:,.0f}",
                f"{x['first']:.2f}",
                f"{x['coverage']:.3f}",
                f"{x['size']:.2f}",
            )
            rates[name] = x["rate"]
        print(
            f"\n{rates.pop('wpjax') / max(rates.values()):.1f}× the faster peer (target: {target})."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["peers", "load"])
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(time_sets(options.worker[0], int(options.worker[1]))))
        raise SystemExit
    if options.only != "load":
        compare()
    if options.only != "peers":
        load = time_whole_load()
        print(
            f"\n{load['sets']:,} sets in {load['seconds']:.0f} s "
            f"and {load['bytes'] / 2**20:,.0f} MiB ({WHOLE_LOAD_TARGETS})."
        )
