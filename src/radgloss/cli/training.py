"""presets, train, ablate, teach and cache."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from radgloss.cli.options import MetricModels, ModelName, Objects, Overwrite, metric_models, metric_names
from radgloss.progress import log

app = Typer()
ModelOut = Annotated[Path, Option(help="The model folder to write.")]
Changes = Annotated[list[str] | None, Option("--set", help="Change a field, as in encoder.size=160. Repeatable.")]
Config = Annotated[Path | None, Option(help="A TOML file of changed fields.")]
TrainingDevice = Annotated[str, Option(help="auto, cpu or cuda.")]


@app.command()
def presets(name: Annotated[str | None, Argument(help="Print all of this preset's fields.")] = None) -> None:
    """List what can be trained."""
    from radgloss.reports.blocks import Grid
    from radgloss.reports.terminal import show
    from radgloss.training.presets import preset_names, resolve_preset

    if name:
        print(resolve_preset(name).model_dump_json(indent=2))
        return
    listed = map(resolve_preset, preset_names())
    rows = [
        [each.name, "concepts" + ", attributes" * each.attributes + ", captions" * bool(each.captioner), each.about]
        for each in listed
    ]
    show([Grid("", ["preset", "learns", "what it is"], rows)])


@app.command()
def train(
    data: Annotated[list[Path], Argument(help="Corpora: each a folder, an archive, or one table beside its images.")],
    out: ModelOut,
    preset: Annotated[str, Option(help="See radgloss presets.")] = "fast",
    only: Annotated[Literal["concepts", "caption"] | None, Option(help="Skip the other one.")] = None,
    changes: Changes = None,
    config: Config = None,
    seed: Annotated[int | None, Option(min=0, help="Short for --set seed=N.")] = None,
    text: Annotated[list[Path] | None, Option(help="Captions without images, and their concepts. Repeatable.")] = None,
    about_data: Annotated[Path | None, Option(help="Markdown on the data and its licence, for the model card.")] = None,
    objects: Objects = None,
    folds: Annotated[int, Option(metavar="K", help="Train on K folds, and save out-of-fold probabilities.")] = 0,
    seeds: Annotated[int, Option(metavar="N", help="Train with N seeds, and take their mean.")] = 1,
    refit: Annotated[bool, Option("--refit", help="Then train again on train and valid together.")] = False,
    log_with: Annotated[list[str] | None, Option(help="tensorboard or mlflow. Repeatable.")] = None,
    device: TrainingDevice = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a model. The same command resumes an interrupted run, and with more epochs, a finished one."""
    from radgloss.training.pipeline import train
    from radgloss.training.presets import parse_changes

    fields = parse_changes(config, [*(changes or ()), *([] if seed is None else [f"seed={seed}"])])
    about = about_data.read_text(encoding="utf-8", errors="replace") if about_data else ""
    train(
        data,
        out,
        preset,
        fields,
        only=only,
        text=text or (),
        objects=objects or (),
        about_data=about,
        folds=folds,
        seeds=seeds,
        refit=refit,
        log_with=log_with or (),
        device=device,
        overwrite=overwrite,
    )
    log.info("Wrote %s. Use it with: radgloss describe PATH --model %s", out, out)


@app.command()
def ablate(
    data: Annotated[Path, Argument(help="A corpus with captions.")],
    out: Annotated[Path, Option(help="The folder for the models, tables and page.")],
    preset: Annotated[str, Option(help="A preset that writes captions.")],
    changes: Changes = None,
    config: Config = None,
    metrics: Annotated[str, Option(help="Comma-separated.")] = "rouge1,cider,modality_right",
    metric_model: MetricModels = None,
    objects: Objects = None,
    device: TrainingDevice = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score a captioner with and without preprocessing and object features, and by caption length."""
    from radgloss.reports.terminal import show
    from radgloss.training.ablation import ablate
    from radgloss.training.presets import parse_changes

    fields, models = parse_changes(config, changes or []), metric_models(metric_model)
    show(
        ablate(
            data,
            out,
            preset,
            fields,
            metrics=metric_names(metrics),
            metric_models=models,
            objects=objects or (),
            device=device,
            overwrite=overwrite,
        )
    )
    log.info("Wrote %s", out / "report.html")


@app.command()
def teach(
    cui: str,
    name: Annotated[str, Option(help="The concept's name.")],
    out: ModelOut,
    examples: Annotated[
        list[Path] | None, Argument(help="Three or more images of it. CLIP and SigLIP encoders need none.")
    ] = None,
    model: ModelName = None,
    overwrite: Overwrite = False,
) -> None:
    """Add a concept to a trained model, from a few example images or from its name."""
    from radgloss.curation.teaching import teach
    from radgloss.inference.model import load

    teach(load(model), cui, name, examples or [], out, overwrite)
    log.info("Wrote %s", out)


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show or clear the cache of features and compiled graphs."""
    from radgloss.storage.cache import cache_bytes, cache_folder, clear_cache

    if clear:
        clear_cache()
    print(f"{cache_folder()}: {cache_bytes() / 1e6:,.0f} MB")
