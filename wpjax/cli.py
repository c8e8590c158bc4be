"""The `wpjax` command. Each subcommand imports what it needs, so that `--help` is instant."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import wpjax
from wpjax.errors import InputError

_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")


def _size(text: str) -> tuple[int, int]:
    """N, or HxW."""
    height, _, width = text.lower().partition("x")
    return int(height), int(width or height)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _lines(path: str) -> list[str]:
    return [line.strip() for line in Path(path).read_text("utf-8-sig").splitlines() if line.strip()]


def _json_object(path: str) -> dict[str, Any]:
    return dict(json.loads(Path(path).read_bytes()))


def _model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option(
            "--model", help="A hub name or a safetensors file. [default: timm/resnet50.tv_in1k]"
        ),
        click.option("--image-size", type=_size, metavar="N|HxW", help="The network's input size."),
        click.option("--mean", type=_numbers, metavar="R,G,B", help="Of the pixels, from 0 to 1."),
        click.option("--std", type=_numbers, metavar="R,G,B", help="Of the pixels, from 0 to 1."),
        click.option("--crop-fraction", type=float, help="What the centre crop keeps of a side."),
        click.option("--interpolation", help="bilinear, bicubic, lanczos or nearest."),
        click.option("--class-names", type=_lines, metavar="FILE", help="A line for each output."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _load_model(model: str | None, **options: Any) -> Any:
    from wpjax.networks.checkpoint import DEFAULT_MODEL

    return wpjax.load_model(model or DEFAULT_MODEL, **options)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="wpjax")
def cli() -> None:
    """Would your image classifier say the same on another image of the same scene?"""


@cli.command()
@click.option("--out", default="demo-run", metavar="RUN", help="The run folder.")
@_JSON
def demo(out: str, as_json: bool) -> None:
    """Run a small study on rendered scenes. Nothing is downloaded."""
    from wpjax import demo, terminal

    wpjax.cache_compilation()
    demo.demo(out)
    terminal.show_run(out, as_json)


@cli.command()
@click.argument("scenes")
@click.option("--out", required=True, metavar="RUN", help="The run folder. Never overwritten.")
@_model_options
@click.option("--finetune", is_flag=True, help="First train the model on the scenes' classes.")
@click.option(
    "--methods",
    metavar="A,B|all",
    help="Names or module:Class. [default: those that do not retrain]",
)
@click.option("--members", type=int, help="Of each ensemble. [default: 20, or 5 on a CPU]")
@click.option(
    "--frames", type=int, help="To read from each scene. [default: all, or 21 of a video]"
)
@click.option("--window", type=float, metavar="SECONDS", help="Of a video's middle. [default: 10]")
@click.option(
    "--recipe", default="default", help="Or lqf-pretrained, paper-objectron, paper-imagenet-vid."
)
@click.option(
    "--class-map", type=_json_object, metavar="FILE", help='JSON: {"class folder": output}.'
)
@click.option("--seed", default=0, help="Of training and sampling.")
@_JSON
def evaluate(
    scenes: str,
    out: str,
    finetune: bool,
    methods: str | None,
    members: int | None,
    frames: int | None,
    window: float | None,
    recipe: str,
    class_map: dict[str, Any] | None,
    seed: int,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Measure how a classifier flickers on SCENES, and score one-image predictors.

    SCENES is a folder laid out as [train|val|test/][class/]scene, a scene being a folder of frames
    or a video.
    """
    from wpjax import terminal
    from wpjax.methods import resolve_methods

    wpjax.cache_compilation()
    found, chosen = wpjax.read_folder(scenes, frames, window), resolve_methods(methods)
    wpjax.evaluate(
        found,
        out,
        model=_load_model(**model_options),
        finetune=finetune,
        methods=chosen,
        members=members,
        recipe=recipe,
        class_map=class_map,
        seed=seed,
    )
    terminal.show_run(out, as_json)


@cli.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--run", help="A run folder, whose classifier and fitted method are used.")
@_model_options
@click.option("--method", help="[default: the run's best in validation]")
@click.option(
    "--same-scene", is_flag=True, help="The images are frames of one scene: use them all."
)
@click.option("--alpha", default=0.1, help="The share of scenes for which the sets may fail.")
@_JSON
def predict(
    images: Sequence[str],
    run: str | None,
    method: str | None,
    same_scene: bool,
    alpha: float,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Say which classes other views of each IMAGE's scene would get."""
    from wpjax import terminal
    from wpjax.prediction import unfitted_predictor

    wpjax.cache_compilation()
    if missing := [path for path in images if not Path(path).is_file()]:
        raise InputError(f"The image {missing[0]} is not a file. Check the path.")
    if run is None:
        predictor = unfitted_predictor(_load_model(**model_options), method)
    else:
        model = model_options.pop("model")
        if given := [name for name, value in model_options.items() if value is not None]:
            raise InputError(
                f"A run fixes its own settings. Leave out --{given[0].replace('_', '-')}."
            )
        method = method or ("fused" if same_scene and len(images) > 1 else None)
        predictor = wpjax.load_predictor(run, model=model, method=method, alpha=alpha)
    scenes = [images] if same_scene else [[image] for image in images]
    found = [{"image": ", ".join(frames), **predictor.scene(frames)} for frames in scenes]
    terminal.show_predictions(found, as_json)


@cli.command()
@click.argument("run")
@click.option("--method", help="[default: each linearised method of the run]")
@click.option("--by", type=click.Choice(["global", "stage", "layer"]), default="global")
@click.option("--scales", type=int, help="Points on a curve. [default: 64, or 9 for a group]")
@_JSON
def ablate(run: str, method: str | None, by: Any, scales: int | None, as_json: bool) -> None:
    """Sweep the scale of the weight covariance in RUN, with no network pass."""
    from wpjax import terminal

    wpjax.cache_compilation()
    terminal.show_ablation(run, wpjax.ablate(run, method=method, by=by, num_scales=scales), as_json)


@cli.command()
@click.argument("paragon")
@click.argument("posteriors", nargs=-1, metavar="[POSTERIOR]...")
@_JSON
def score(paragon: str, posteriors: Sequence[str], as_json: bool) -> None:
    """Measure saved logits of shape (scenes, frames, classes), and score posteriors."""
    from wpjax import terminal
    from wpjax.saved_logits import score_files

    terminal.show_scores(score_files(paragon, posteriors), as_json)


def _temperature(text: str) -> float | str:
    return text if text == "fit" else float(text)


@cli.command()
@click.argument("logits", nargs=-1, required=True, metavar="LOGITS...")
@click.option("--labels", required=True, metavar="FILE", help="The class number of each row.")
@click.option("--alpha", default=0.1, help="The share of sets that may miss the label.")
@click.option(
    "--weights",
    type=_numbers,
    default="12,9,8,6",
    metavar="WS,WU,WE,CU",
    help="Taken off the mark.",
)
@click.option("--k-reg", type=int, help="The ranks that go unpenalised. [default: 2]")
@click.option("--penalty", type=float, help="For each further rank. [default: 0.01]")
@click.option(
    "--temperature", type=_temperature, default="fit", metavar="T|fit", help="Divides the logits."
)
@click.option("--held-out", type=int, help="Rows not counted. [default: a third, at most 10,000]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the shuffle and the sets.")
@click.option("--out", type=Path, metavar="FOLDER", help="A new folder for a page, CSV and JSON.")
@_JSON
def rank(
    logits: Sequence[str], labels: str, out: Path | None, as_json: bool, **options: Any
) -> None:
    """Rank networks by their RAPS prediction sets.

    Each file holds one network's logits or probabilities, of shape (rows, classes) or (snapshots,
    rows, classes).
    """
    from wpjax import terminal
    from wpjax.saved_logits import rank_files

    if out and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is never overwritten. Choose another --out.")
    entries = rank_files(
        logits, labels, **{x: value for x, value in options.items() if value is not None}
    )
    if out:
        from wpjax.report.ranking import write_ranking

        write_ranking(entries, out)
    terminal.show_ranking(entries, out, as_json)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Whatever the user can mend is one line on standard error."""
    sys.path.append("")  # So that `module:Class` finds a file in the working directory.
    try:
        return cli(arguments, "wpjax", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.Abort:
        message, status = "interrupted. The same command resumes a run.", 130
    except click.ClickException as error:
        message, status = f"{error.format_message()} See --help.", 2
    except (InputError, OSError) as error:
        message, status = str(error), 2
    click.echo(f"wpjax: {' '.join(message.splitlines())}", err=True)
    return status
