"""From a trained network to a model: its graphs, its weights and its manifest."""

import hashlib

from skysift.export.checking import check, faithful
from skysift.export.device import device_graphs
from skysift.export.integer import IntegerStageBuilder, can_be_integer
from skysift.export.stage import StageBuilder
from skysift.formats import files
from skysift.runtime.model import Model
from skysift.schemas.manifest import MANIFEST_FILE, WEIGHTS_FILE
from skysift.training.network import Network
from skysift.training.pruning import plan_work


def export(network: Network) -> Model:
    """The graphs, checked against Torch. Raises ModelError on a mismatch.

    A stage that 8 bits cannot do justice to has only its float graph.
    """
    manifest = network.manifest
    graphs, stages = device_graphs(len(manifest.imagery.bands)), []
    plans = plan_work(manifest, network.pruned_heads)
    for number, work in enumerate(plans):
        stage = manifest.stages[number]
        graphs[stage.file], multiply_adds = StageBuilder(network, number, work).build()
        stages.append(stage.model_copy(update={"multiply_adds": multiply_adds}))
    network.revise(stages=tuple(stages))
    check(network, Model(network.manifest, graphs))
    if can_be_integer(network):
        for number, (stage, work) in enumerate(zip(stages, plans, strict=True)):
            graph = IntegerStageBuilder(network, number, work).build()[0]
            if faithful(network, number, graph):
                graphs[stage.integer_file] = graph
    return Model(network.manifest, graphs)


def write_model(network: Network, path: str, extras: dict[str, bytes] | None = None) -> None:
    """Replace whatever stands at `path`, once the new folder is whole."""
    contents = export(network).graphs | {WEIGHTS_FILE: network.save()}
    network.revise(checksums={k: hashlib.sha256(v).hexdigest() for k, v in contents.items()})
    contents |= {
        MANIFEST_FILE: network.manifest.model_dump_json(indent=1).encode(),
        **(extras or {}),
    }
    with files.staged_folder(path, MANIFEST_FILE) as folder:
        for name, data in contents.items():
            (folder / name).write_bytes(data)
