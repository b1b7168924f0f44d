"""`skysift mine`."""

import math
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from skysift.cli import console, options
from skysift.cli.options import PAPERS
from skysift.schemas.errors import InputError


def _word_or_number(option: str, text: str, *words: str) -> Any:
    for word in words:
        if text == word:
            return word
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise InputError(f"{option} takes {', '.join(words)} or a number from 0; not {text}.")


def mine(
    context: Context,
    model: options.Model,
    store: Annotated[str, Argument(metavar="STORE", help="A store from skysift ingest.")],
    output: Annotated[str, Option("--output", "-o", help="The folder of samples to write.")],
    count: Annotated[str, Option(help="How many hard samples to find, or all.")] = "5000",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    bands: options.Bands = None,
    radius: Annotated[
        str,
        Option(
            help="To discard round an easy sample: adaptive, none, or pixels.",
            rich_help_panel=PAPERS,
        ),
    ] = "adaptive",
    slope: Annotated[
        str,
        Option(help="Of the adaptive radius: share, paper, or a number.", rich_help_panel=PAPERS),
    ] = "share",
    share: Annotated[
        float | None,
        Option(
            min=0, max=1, help="Of hard samples that the slope should find.", rich_help_panel=PAPERS
        ),
    ] = None,
    positive_radius: Annotated[
        float | None,
        Option(min=0, help="To discard round a hard sample, in pixels.", rich_help_panel=PAPERS),
    ] = None,
    margin: Annotated[
        float | None,
        Option(help="The log-odds from which a sample is hard.", rich_help_panel=PAPERS),
    ] = None,
    sampling: Annotated[
        Literal["uniform", "size", "unexplored", "erf"],
        Option(help="How scenes are drawn.", rich_help_panel=PAPERS),
    ] = "size",
    diverse: Annotated[
        bool,
        Option(
            "--diverse", help="Drop samples that look like earlier ones.", rich_help_panel=PAPERS
        ),
    ] = False,
) -> None:
    """Find the background that fools a model, for train --samples."""
    from skysift.mining.miner import Strategy
    from skysift.pipelines import mine as job

    if count != "all" and not (count.isdecimal() and int(count) > 0):
        raise InputError(f"--count takes all or a whole number from 1; not {count}.")
    usual = job.DEFAULT_STRATEGY
    strategy = Strategy(
        radius=0 if radius == "none" else _word_or_number("--radius", radius, "adaptive"),
        slope=_word_or_number("--slope", slope, "share", "paper"),
        share=usual.share if share is None else share,
        positive_radius=usual.positive_radius if positive_radius is None else positive_radius,
        margin=usual.margin if margin is None else margin,
        sampling=sampling,
        seed=seed,
    )
    mining = job.Mining.of(
        model,
        store,
        strategy=strategy,
        count=None if count == "all" else int(count),
        diverse=diverse,
        bands=options.listed(bands),
        device=device,
    )
    with console.running(context.obj, device) as execution:
        summary = job.mine(mining, output, execution, overwrite)
    console.report(
        summary,
        as_json,
        f"Wrote {output}: {summary['hard']:,} hard samples in {summary['seconds']} s.",
        f"The dense stage scored {summary['dense_windows']:,} windows and left "
        f"{summary['positions']:,} positions; {summary['visited']:,} were visited.",
    )
