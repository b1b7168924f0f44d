"""The steps of training, each a function of the network before it and a seed."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from skysift.formats.samples import Samples
from skysift.formats.scenes import TRAINING, VALIDATION
from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Progress
from skysift.training import svms
from skysift.training.budget_path import fit_budget_path
from skysift.training.continuing import recall_class
from skysift.training.corpus import Corpus
from skysift.training.learning import learn
from skysift.training.network import Network
from skysift.training.paper_path import fit_paper_path
from skysift.training.presets import REFERENCE_OBJECTS, Preset
from skysift.training.sampler import Sampler
from skysift.training.sweeping import propose

SVM_SAMPLES = 8000
FEWEST_STEPS = 30
LONGEST = 2
"""No set takes more than so many times the preset's steps, at an effort of 1."""
REFRESH_AT = (0.2, 0.45, 0.7)
"""When, in its training, the dense net looks again for the background that it likes."""


@dataclass
class Trainer:
    network: Network
    corpus: Corpus
    preset: Preset
    seed: int
    effort: float
    progress: Progress
    samples: list[Samples] = field(default_factory=list)
    recalled: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    """By net, made-up crops of the classes that the scenes lack."""
    fine_tuning: bool = False
    hard_negatives: bool = True
    """False trains on random background alone: the baseline that mining is measured against."""

    def __post_init__(self) -> None:
        for zone, use in ((TRAINING, "training"), (VALIDATION, "validation")):
            if not len(self.corpus.objects_of(zone)):
                raise InputError(
                    f"No labelled object is left for {use}; label more, further apart."
                )

    def _rng(self, step: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(step.encode())])

    @property
    def screens(self) -> list[int]:
        """The net that runs dense, if there is one. It finds its own hard negatives."""
        return [0] if self.network.cnns[0].runs_dense else []

    @property
    def mined_nets(self) -> list[int]:
        return list(range(len(self.screens), len(self.preset.nets)))

    @property
    def absent(self) -> Array:
        """Which of the model's classes these labels lack."""
        labels = self.corpus.objects_of(TRAINING).labels
        return np.asarray(np.bincount(labels, minlength=len(self.network.manifest.classes)) == 0)

    def recall_absent(self) -> None:
        """Before any step, make up crops of the classes that the scenes lack."""
        if len(labels := np.flatnonzero(self.absent)):
            for net, cnn in enumerate(self.network.cnns):
                crops = [recall_class(cnn, int(label), self._rng("recall")) for label in labels]
                self.recalled[net] = np.concatenate(crops), labels.repeat(len(crops[0]))

    def steps(self, net: int, share: float) -> int:
        """More objects, and more kinds of them, take longer to learn."""
        size = np.clip(self.corpus.training_objects / REFERENCE_OBJECTS, 0.1, 1.5) ** 0.4
        length = min(size * np.count_nonzero(~self.absent) ** 0.25, LONGEST)
        steps = self.preset.nets[net].steps * length * self.effort * share
        return max(FEWEST_STEPS, round(steps))

    def _samplers(
        self, nets: Sequence[int], step: str, zone: int = TRAINING, proposals: bool = True
    ) -> list[Sampler]:
        rng = self._rng(step)
        manifest, plans = self.network.manifest, self.preset.nets
        samplers = [Sampler(self.corpus, manifest, n, plans[n].fits, rng, zone) for n in nets]
        for net, sampler in zip(nets, samplers, strict=True):
            sampler.recalled = self.recalled.get(net)
        if zone == TRAINING and self.hard_negatives:
            proposed = self.screens and proposals and propose(self.network, self.corpus, rng)
            for net, sampler in zip(nets, samplers, strict=True):
                if proposed:
                    sampler.use_proposed(proposed[net > 0])
                if self.samples and net in self.mined_nets:
                    sampler.use_mined(Samples.join(self.samples))
        return samplers

    def learn(self, net: int, share: float, title: str) -> None:
        """Train one net for that share of its steps."""
        cnn, steps = self.network.cnns[net], self.steps(net, share)
        propose_first = net not in self.screens or self.fine_tuning
        (sampler,) = self._samplers([net], title, proposals=propose_first)
        refreshes = net in self.screens and self.hard_negatives

        def before_step(step: int) -> None:
            self.progress(title, step + 1, steps)
            if refreshes and step in [int(steps * share) for share in REFRESH_AT]:
                cnn.eval()
                sampler.use_proposed(propose(self.network, self.corpus, sampler.rng)[0])

        plan, tuning = self.preset.nets[net], self.fine_tuning
        learn(cnn, sampler, plan, steps, before_step, judges_box=net > 0, fine_tuning=tuning)

    def fit_svms(self, step: str) -> None:
        network = self.network
        if not network.manifest.svms:
            network.revise(svms=svms.wire(network.manifest, self.preset, self._rng("wiring")))
        nets = range(len(self.preset.nets))
        for net, sampler in zip(nets, self._samplers(nets, step), strict=True):
            self.progress(step, net, len(nets))
            batch = sampler.batch(round(SVM_SAMPLES * min(1, max(self.effort, 0.25))))
            batch = batch[(batch.weight > 0) & (np.abs(batch.target - 0.5) >= 0.25)]
            taps = network.taps(net, batch.pixels)
            guided = self.preset.nets[net].adaptive
            logits = network.read_crops(net, batch.pixels).logits if guided else None
            network.svm_weights |= svms.fit_svms(
                network.manifest.svms, net, taps, batch.target > 0.5, self.preset.penalty, logits
            )
        self.progress(step, len(nets), len(nets))

    def fit_path(self, step: str, rough: bool = False) -> None:
        self.progress(step, 0, 1)
        if self.screens:
            fit_budget_path(self.network, self.corpus, rough)
        else:
            samplers = (self._samplers([0], step, zone)[0] for zone in (TRAINING, VALIDATION))
            fit_paper_path(self.network, *samplers)
        self.progress(step, 1, 1)
