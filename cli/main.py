"""The `skysift` command. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import sys

import typer

from skysift.cli import check_gpu, demo, detect, evaluate, export, info, ingest, mine, serve, train
from skysift.cli.console import fail
from skysift.schemas.errors import SkysiftError, first_line

app = typer.Typer(
    help="Find every object of a kind in large aerial imagery. Arguments after -- are Beam's.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (
    demo.demo, train.train, detect.detect, evaluate.evaluate, info.info,
    ingest.ingest, mine.mine, export.export, serve.serve, check_gpu.check_gpu,
):  # fmt: skip
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # Imports make a million objects and no garbage; searching them takes a fifth of a start.
        gc.set_threshold(200_000, 20, 20)
        atexit.register(gc.freeze)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(arguments[:split], prog_name="skysift", obj=tuple(arguments[split + 1 :]))
    except SkysiftError as error:
        fail(str(error))
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        fail(f"{error.strerror}{where}" if error.strerror else first_line(error))
    except MemoryError:
        fail("There is not enough memory.")
