"""Tables as rows of text, which the terminal and the page both show."""

from collections.abc import Sequence
from typing import NamedTuple

import rich.box
import rich.table

from wpjax.metrics.measures import MEASURES
from wpjax.runs import BASE
from wpjax.trees import Tree


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(
            title=self.title,
            caption="\n".join(self.notes),
            box=rich.box.SIMPLE_HEAD,
            title_justify="left",
            caption_justify="left",
            pad_edge=False,
            collapse_padding=True,
        )
        for index, title in enumerate(self.header):
            table.add_column(title, justify="right" if index else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*row)
        return table


def number(value: float | None, digits: int | None = None) -> str:
    if value is None or value != value:
        return "–"
    return f"{value:.{digits if digits is not None else 3 if abs(value) < 1 else 2 if abs(value) < 100 else 0}f}"


def with_interval(
    value: float | None, interval: Sequence[float] | None, digits: int | None = None
) -> str:
    bounds = (
        f" ({number(interval[0], digits)} to {number(interval[1], digits)})" if interval else ""
    )
    return number(value, digits) + bounds


def paragon_table(paragon: Tree) -> Table:
    rows = [[x, *(number(paragon[name][x]) for name in MEASURES)] for x in ("mean", "median")]
    return Table(f"Measured on {paragon['scenes']} scenes", ["", *MEASURES], rows)


def score_table(methods: Tree, details: Tree | None = None) -> Table:
    """MAE and Pearson correlation. A method with its own paragon is followed by its own constant."""
    rows, notes = [], {}
    for name, scores in methods.items():
        cells = [
            f"{number(scores[x]['mae'])} / {number(scores[x]['pearson'], 2)}" for x in MEASURES
        ]
        if scores["logit_spread"]["mae"] is not None and not scores["logit_spread"].get(
            "comparable", True
        ):
            cells[0] += " †"
            notes["†"] = "† Over the anchor's top 16 classes only, so not comparable."
        if any(scores[x]["pearson"] is None for x in MEASURES):
            notes["–"] = "– Undefined: nothing was predicted, or one side never varies."
        if details and details[name]["paragon"] != BASE:
            rows += [
                [f"{name} *", *cells],
                ["  its constant", *(f"{number(scores[x]['constant_mae'])} / –" for x in MEASURES)],
            ]
            notes["*"] = "* Scored on its own network's paragon: compare it with its constant."
        else:
            rows.append([name, *cells])
    return Table(
        "Predicted from one image: MAE / Pearson", ["method", *MEASURES], rows, list(notes.values())
    )


def measure_table(methods: Tree, measure: str) -> Table:
    """Every score of one measure, with 95% bootstrap intervals."""
    rows = []
    for name, scores in methods.items():
        score = scores[measure]
        covered = (
            f"{score['interval_coverage']:.0%}, width {number(score['interval_width'])}"
            if "interval_width" in score
            else "–"
        )
        rows.append(
            [
                name + " †" * (score["mae"] is not None and not score["comparable"]),
                with_interval(score["mae"], score["mae_interval"]),
                number(score["constant_mae"]),
                with_interval(score.get("over_margin"), score.get("over_margin_interval"), 2),
                with_interval(score["pearson"], score["pearson_interval"], 2),
                number(score["spearman"], 2),
                number(score["auroc"], 2),
                covered,
            ]
        )
    header = [
        "method",
        "MAE",
        "constant's MAE",
        "over margin's",
        "Pearson",
        "Spearman",
        "flicker AUROC",
        "90% interval holds",
    ]
    return Table(measure, header, rows)


def accuracy_table(results: Tree) -> Table | None:
    if not results["accuracies"]:
        return None
    networks = {BASE: results["accuracies"]}
    networks |= {
        about["paragon"]: about["accuracies"] for about in results["method_details"].values()
    }
    rows = [
        [name, *(f"{share:.1%}" for share in right.values())] for name, right in networks.items()
    ]
    return Table(
        "Accuracy on test scenes", ["network", "anchors", "all frames", "whole scenes"], rows
    )
