"""Training from end to end: ingest, train, mine, train again, calibrate, export.

Each step is a function of the one before and of the seed, and leaves a checkpoint. So a run that is
interrupted goes on from its last finished step, and ends with the same model.
"""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from skysift.export.model import export, write_model
from skysift.formats import files
from skysift.formats.labels.classes import same_classes
from skysift.formats.samples import Samples
from skysift.formats.scenes import VALIDATION, WorkingScene
from skysift.formats.store import Store, read_summary, store_stamp
from skysift.pipelines import ingest
from skysift.pipelines.evaluate import report_on_training
from skysift.pipelines.inputs import Data
from skysift.pipelines.jobs import Execution, fingerprint
from skysift.pipelines.mine import DEFAULT_STRATEGY, Mining, mine
from skysift.pipelines.reporting import check_report, mining_rounds
from skysift.runtime.detector import Detector, Settings
from skysift.runtime.model import Model, training_record
from skysift.schemas import limits
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import MANIFEST_FILE, TRAINING_FILE, Manifest, Objective
from skysift.schemas.tables import SAMPLES_FILE, SAMPLES_FORMAT
from skysift.training import continuing
from skysift.training.calibration import Trial, choose_limit
from skysift.training.cnn import choose_device
from skysift.training.corpus import Corpus
from skysift.training.design import check_enough, choose_preset, class_names, design
from skysift.training.network import Network
from skysift.training.split import hold_out
from skysift.training.trainer import Trainer

FIRST_SHARE = 0.25
"""The share of a net's steps that comes before mining."""
FINE_TUNING_SHARE = 0.4
SAMPLES_PER_OBJECT = 3
FEWEST_SAMPLES, MOST_SAMPLES = 2000, 30_000


@dataclass(frozen=True)
class Recipe:
    preset: str = "default"
    effort: float = 1
    """Multiplies the steps of gradient descent."""
    seed: int = 0
    bands: tuple[str | int, ...] = ()
    point_size: str | None = None
    objective: Objective | None = None
    backgrounds: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    start: str | None = None
    """A model to go on from."""
    negatives: Literal["mined", "exhaustive", "diverse", "random"] = "mined"


class Training:
    """One run, in its work folder."""

    def __init__(
        self, store: Store, recipe: Recipe, work: str, scratch: str, execution: Execution
    ) -> None:
        self.store, self.recipe, self.work, self.execution = store, recipe, work, execution
        self.device = choose_device(execution.device)
        self.old = Network.load(recipe.start) if recipe.start else None
        names = class_names(store)
        preset = choose_preset(self.old.manifest.preset if self.old else recipe.preset, store)
        if self.old:
            known = self.old.manifest.classes
            self.renamed = same_classes(names, known)
            network = continuing.with_classes(
                self.old, [self.renamed.get(n, n) for n in names], recipe.seed
            )
        else:
            self.renamed = {}
            network = Network(
                design(store, preset, recipe.bands, recipe.point_size),
                recipe.seed,
            )
        for objects in store.objects.values():
            objects.names = np.array(
                [self.renamed.get(name, name) for name in objects.names], object
            )
        manifest = network.manifest
        earlier = training_record(recipe.start) if recipe.start else {}
        seen = set(earlier.get("trained_on", "").split())
        self.held_out, self.seen = hold_out(store, recipe.seed, seen)
        scenes = [
            WorkingScene.of(
                s,
                store.objects[s.image.name],
                manifest,
                recipe.bands,
                self.held_out.get(s.image.name),
            )
            for s in store.scenes
        ]
        self.absent = [name for name in manifest.classes if name not in class_names(store)]
        if recipe.start and self.absent:
            detector = Detector.load(recipe.start, execution.device)
            scenes = [continuing.with_old_finds(scene, detector, self.absent) for scene in scenes]
        self.trainer = Trainer(
            network.to(self.device),
            Corpus.build(scenes, manifest, preset.views, scratch, execution.progress),
            preset,
            recipe.seed,
            recipe.effort,
            execution.progress,
            [Samples.load(path, manifest) for path in recipe.samples],
            fine_tuning=self.old is not None,
            hard_negatives=recipe.negatives != "random",
        )
        self.rounds: list[dict[str, Any]] = []
        self.resumed = 0

    def step(self, title: str, action: Callable[[str], None]) -> None:
        """Do a step that changes the network, unless its checkpoint is there."""
        stem = f"{self.work}/steps/{fingerprint(title)}"
        if files.exists(f"{stem}.json"):
            self.resumed += 1
        else:
            action(title)
            files.write(f"{stem}.safetensors", self.trainer.network.save())
            files.write(f"{stem}.json", self.trainer.network.manifest.model_dump_json().encode())
        # Read back even when just written, so that a resumed run is in the very same state.
        manifest = Manifest.model_validate_json(files.read(f"{stem}.json", limits.SMALL_FILE_BYTES))
        weights = files.read(f"{stem}.safetensors", limits.DECODED_BYTES)
        self.trainer.network = Network.restore(manifest, weights).to(self.device)

    def learn(self, nets: list[int], share: float, when: str) -> None:
        for net in nets:
            title = f"Training the {self.trainer.preset.nets[net].name}{when}"
            self.step(title, partial(self.trainer.learn, net, share))

    def mine(self, model: str) -> None:
        trainer, recipe, samples = self.trainer, self.recipe, f"{self.work}/samples"
        if not files.exists(f"{samples}/{SAMPLES_FILE}"):
            count = np.clip(
                SAMPLES_PER_OBJECT * trainer.corpus.training_objects, FEWEST_SAMPLES, MOST_SAMPLES
            )
            strategy = replace(DEFAULT_STRATEGY, seed=recipe.seed)
            exhaustive = recipe.negatives == "exhaustive"
            mining = Mining.of(
                model,
                self.store.path,
                strategy=replace(strategy, radius=0) if exhaustive else strategy,
                count=None if exhaustive else int(count),
                diverse=recipe.negatives == "diverse",
                bands=recipe.bands,
                held_out={name: area.wkb for name, area in self.held_out.items()},
                device=self.execution.device,
            )
            mine(mining, samples, self.execution)
        found = Samples.load(samples, trainer.network.manifest)
        # With classes that nobody labelled now, only vouched-for background is surely background.
        trainer.samples.append(found[found.background] if self.absent else found)
        summary = read_summary(samples, SAMPLES_FILE, SAMPLES_FORMAT)
        self.rounds.append(
            {key: summary[key] for key in ("hard", "visited", "dense_windows", "seconds")}
        )

    def from_scratch(self) -> None:
        trainer = self.trainer
        self.learn(trainer.screens, 1, "")
        self.learn(trainer.mined_nets, FIRST_SHARE, "")
        if trainer.hard_negatives:
            self.step("Fitting SVMs to mine with", trainer.fit_svms)
            self.step("Fitting a path to mine with", partial(trainer.fit_path, rough=True))
            if not files.exists(f"{(model := f'{self.work}/model')}/{MANIFEST_FILE}"):
                write_model(trainer.network, model)
            self.mine(model)
        self.learn(trainer.mined_nets, 1 - FIRST_SHARE, " again")
        self.step("Fitting SVMs", trainer.fit_svms)
        self.step("Fitting the path", trainer.fit_path)
        self.step("Calibrating", self.calibrate)

    def from_model(self, old: Network, model: str) -> None:
        trainer = self.trainer
        trainer.recall_absent()
        if trainer.hard_negatives:
            self.mine(model)
        self.learn(trainer.screens + trainer.mined_nets, FINE_TUNING_SHARE, " further")
        grown = len(trainer.network.manifest.classes) > len(old.manifest.classes)

        def refit(title: str) -> None:
            if not grown:
                continuing.average_nets(trainer.network, old)
            trainer.fit_svms(title)
            continuing.average_svms(trainer.network, old)

        self.step("Fitting SVMs", refit)
        # Thresholds fitted without a class would be free to reject all of it.
        if not self.absent:
            self.step("Fitting the path", trainer.fit_path)
            self.step("Calibrating", self.calibrate)
        else:
            self.step("Validating", partial(self.calibrate, settings=False))

    def calibrate(self, title: str, settings: bool = True) -> None:
        """Measure the model on validation data and, if `settings`, choose its last ones there."""
        network, corpus, preset = self.trainer.network, self.trainer.corpus, self.trainer.preset
        total = len(preset.vote_limits) + 1
        self.execution.progress(title, 0, total)
        fitted = network.manifest.vote_limit
        if settings:
            trial = Trial.run(Detector(export(network), self.execution.device), corpus)
            overlap = trial.best_overlap()
            network.revise(overlap=overlap, stages=trial.calibrated_stages(overlap))
        detector, outcomes = Detector(export(network), self.execution.device), []
        for done, limit in enumerate(preset.vote_limits if settings else [fitted], 2):
            outcomes.append(Trial.run(detector, corpus, limit).outcome(limit))
            self.execution.progress(title, done if settings else total, total)
        network.revise(validation=tuple(outcomes))
        if settings:
            chosen = choose_limit(outcomes, self.recipe.objective or preset.objective, fitted)
            network.revise(vote_limit=chosen.vote_limit, threshold=chosen.threshold)

    def run(self) -> dict[str, Any]:
        if self.old and self.recipe.start:
            self.from_model(self.old, self.recipe.start)
        else:
            self.from_scratch()
        network, corpus = self.trainer.network, self.trainer.corpus
        network.revise(rounds=network.manifest.rounds + len(self.rounds))
        manifest = network.manifest
        outcome = next(o for o in manifest.validation if o.vote_limit == manifest.vote_limit)
        return {
            "classes": list(manifest.classes),
            "stages": len(manifest.stages),
            "validation": {
                "images": len(self.held_out),
                "objects": len(corpus.objects_of(VALIDATION)) // corpus.views,
                **outcome.model_dump(),
            },
            "mining": self.rounds,
            "device": self.device.type,
            "resumed_steps": self.resumed,
        }


def train(
    data: Data,
    output: files.Location,
    recipe: Recipe | None = None,
    execution: Execution | None = None,
    overwrite: bool = False,
    report: files.Location | None = None,
) -> dict[str, Any]:
    recipe, execution, output = recipe or Recipe(), execution or Execution(), files.absolute(output)
    start = time.perf_counter()
    files.check_output(output, overwrite, MANIFEST_FILE)
    if report:
        check_report(files.absolute(report))
    if not 0 < recipe.effort <= 1000:
        raise InputError("--effort is a factor above 0; 1 is the usual length of training.")
    choose_device(execution.device)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    given: list[object] = [Model.load(recipe.start).checksum] if recipe.start else []
    given += [read_summary(files.absolute(p), SAMPLES_FILE, SAMPLES_FORMAT) for p in recipe.samples]
    if stored := data.store:
        if recipe.backgrounds:
            raise InputError(
                "--background goes with images. Give it to ingest to add it to a store."
            )
        work = files.fresh_work(output, fingerprint(stored, store_stamp(stored), recipe, given))
    else:
        labelled = ingest.read_with_backgrounds(data, recipe.backgrounds, execution.progress)
        check_enough(labelled.objects)
        work = files.fresh_work(output, fingerprint(ingest.contents_key(labelled), recipe, given))
        ingest.build_store(labelled, work, output, execution)
        stored = f"{work}/store"
    store = Store(stored)
    files.write(f"{work}/started", b"")
    with tempfile.TemporaryDirectory(dir=None if files.is_remote(work) else work) as scratch:
        training = Training(store, recipe, work, scratch, execution)
        summary = {k: v for k, v in store.summary.items() if k != "format_version"} | training.run()
        network, held_out, absent = training.trainer.network, training.held_out, training.absent
        seen = " ".join(sorted(training.seen))
        del training  # Windows cannot remove a file that is still mapped
    summary["seconds"] = round(time.perf_counter() - start, 1)
    areas = [
        path for path in files.listing(stored, deep=False) if "labelled-area" in files.name(path)
    ]
    extras = {
        files.name(path): files.read(path, limits.LABEL_FILE_BYTES)
        for path in areas
        if not data.store
    }
    record = {key: value for key, value in summary.items() if key != "notes"}
    record["earlier_mining"] = mining_rounds(recipe.start) if recipe.start else []
    record["trained_on"] = seen
    write_model(network, output, extras | {TRAINING_FILE: json.dumps(record, indent=1).encode()})
    if report:
        settings = Settings(bands=recipe.bands)
        summary |= report_on_training(
            files.absolute(report), output, store, held_out, settings, execution, bool(absent)
        )
    files.remove(files.work_folder(output))
    return summary
