"""`skysift export`."""

from typing import Annotated

from typer import Option

from skysift.cli import console, options


def export(
    model: options.Model,
    output: Annotated[str, Option("--output", "-o", help="The model folder to write.")],
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a model's graphs again from its weights, and check them against Torch."""
    console.require("export", "train")
    from skysift.export.model import write_model
    from skysift.formats import files
    from skysift.schemas import limits
    from skysift.schemas.manifest import MANIFEST_FILE
    from skysift.training.network import Network

    source, target = files.absolute(model), files.absolute(output)
    files.check_output(target, overwrite, MANIFEST_FILE)
    network = Network.load(source)
    others = {
        files.name(path): files.read(path, limits.DECODED_BYTES)
        for path in files.listing(source, deep=False)
        if files.name(path) not in (MANIFEST_FILE, *network.manifest.checksums)
    }
    write_model(network, target, others)
    stages = len(network.manifest.stages)
    summary = {"output": target, "stages": stages}
    console.report(
        summary, as_json, f"Wrote {output}: {stages} stages, each checked against Torch."
    )
