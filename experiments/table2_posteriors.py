"""Table 2 and Figures 2 to 5: how well each Wellington Posterior predicts the paragon.

    python experiments/table2_posteriors.py --data imagenet-vid:DIR --out run-vid
    python experiments/table2_posteriors.py --data objectron:DIR \\
        --methods augment,dropout,ensemble,lqf,reproject \\
        --test-data MiniObjectron=MANIFEST.csv SyntheticObjectron=MANIFEST.csv

Data: as for table1_paragon.py. `reproject` needs depth in every source. Compute: for each trial,
22 networks and 20 linearised ones, which on the paper's data calls for a GPU or a TPU.
"""

import paper

from wpjax.methods import resolve_methods
from wpjax.metrics import scores
from wpjax.metrics.measures import MEASURES
from wpjax.report import figures
from wpjax.report.tables import Table


def main(arguments: list[str] | None = None) -> list[Table]:
    options = paper.parser(__doc__, methods="augment,dropout,ensemble,lqf").parse_args(arguments)
    runs, tables = paper.run_trials(options), []
    methods = [name for name in resolve_methods(options.methods) if name in runs[0].methods()]
    for data, scenes in paper.tested_sources(options, runs[0]).items():
        pairs = {name: [paper.scored(run, name, scenes) for run in runs] for name in methods}
        rows = {
            f"{name} {measure}": [
                paper.over_trials(
                    score_fn(guess[index], truth[index]) for guess, truth in pairs[name]
                )
                for score_fn in (scores.mean_absolute_error, scores.pearson)
            ]
            for index, measure in enumerate(MEASURES)
            for name in methods
        }
        title = "predictions from the anchor, each against its own network's paragon."
        tables.append(paper.save_table(options, 2, data, title, ["MAE", "Pearson"], rows))
        plots = figures.scatter_plots(
            {name: x[0] for name, x in pairs.items() if name != "constant"}
        )
        figures.save(plots, options.out / f"figures-2-5-{paper.file_name(data)}.png")
    return tables


if __name__ == "__main__":
    main()
