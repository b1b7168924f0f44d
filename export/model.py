"""From a trained network to a model: its graphs, its weights and its manifest."""

import hashlib

from skysift.export.checking import check
from skysift.export.device import device_graphs
from skysift.export.stage import StageBuilder
from skysift.formats import files
from skysift.runtime.model import Model
from skysift.schemas.manifest import MANIFEST_FILE, WEIGHTS_FILE
from skysift.training.network import Network
from skysift.training.pruning import plan_work


def export(network: Network) -> Model:
    """The graphs, checked against Torch. Raises ModelError on a mismatch."""
    manifest = network.manifest
    graphs, stages = device_graphs(len(manifest.imagery.bands)), []
    for number, work in enumerate(plan_work(manifest, network.pruned_heads)):
        stage = manifest.stages[number]
        graphs[stage.file], multiply_adds = StageBuilder(network, number, work).build()
        stages.append(stage.model_copy(update={"multiply_adds": multiply_adds}))
    network.revise(stages=tuple(stages))
    model = Model(network.manifest, graphs)
    check(network, model)
    return model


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
