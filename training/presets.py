"""The two configurations of the one cascade: which nets, which SVMs, and how long they train."""

from dataclasses import dataclass, replace
from typing import Literal

from skysift.schemas.manifest import Block, Layer, Objective


def conv(maps: int, kernel: int = 3, stride: int = 1, pad: int = 0) -> Layer:
    return Layer(kind="conv", maps=maps, kernel=kernel, stride=stride, pad=pad)


def full(maps: int) -> Layer:
    return Layer(kind="full", maps=maps)


POOL = Layer(kind="pool", kernel=3, stride=2)


@dataclass(frozen=True)
class Wiring:
    """The SVMs that read one block."""

    singles: bool = False
    """One on each map."""
    groups: int = 0
    """How many on random groups of maps."""
    group_size: int = 0
    """0 is three quarters of the maps."""
    whole: bool = False
    """One on all the maps."""
    stacked: int = 0
    """How many, in a layer of their own, on random sets of SVMs."""
    stack_size: int = 0
    stack_from: int | None = None
    """The first block whose SVMs those may read, if not this one."""


@dataclass(frozen=True)
class NetPlan:
    name: str
    size: int
    context: float | None
    """None for the net that reads the lattice's windows, whose context follows from the scale."""
    blocks: tuple[Block, ...]
    wiring: tuple[Wiring, ...]
    fits: tuple[float, float]
    """How well a square must fit an object for its target to leave 0, and to reach 1."""
    batch: int
    steps: int
    """At an effort of 1, for a set of REFERENCE_OBJECTS."""
    rate: float
    box_weight: float = 3
    """The box's loss against the score's."""
    adaptive: bool = True
    """Whether it learns by Muon, and sees its mistakes more often. If not, by AdamW alone."""


@dataclass(frozen=True)
class Preset:
    name: Literal["default", "paper"]
    stride: int
    smallest: float
    """The longer side that small objects are scaled to, in pixels of the first scanned level."""
    nets: tuple[NetPlan, ...]
    vote_limits: tuple[float, ...]
    objective: Objective
    penalty: float
    """The SVMs' C, for features whose variances sum to 1."""
    views: int
    """In how many orientations validation scenes may be seen."""


REFERENCE_OBJECTS = 2000


COMMITTEE = Wiring(groups=3, whole=True, stacked=1, stack_size=4)


def _plain(*layers: Layer) -> tuple[Block, ...]:
    return (Block(trunk=layers),)


# Map counts are multiples of 16, which onnxruntime's CPU convolutions work in, and no
# layer is padded: on maps this small borders are slow.
SCREEN = NetPlan(
    "screen",
    36,
    None,
    _plain(conv(16, 4, 4), conv(16, 3, 2), conv(16), conv(32, 2)),
    (COMMITTEE,),
    fits=(0.2, 0.45),
    batch=512,
    steps=3000,
    rate=6e-3,
)
SIEVE = NetPlan(
    "sieve",
    36,
    1.5,
    _plain(conv(16, 4, 4), conv(32, 3, 2), conv(48), full(64)),
    (COMMITTEE,),
    fits=(0.2, 0.55),
    batch=256,
    steps=7000,
    rate=6e-3,
)
VERIFIER = NetPlan(
    "verifier",
    31,
    1.35,
    _plain(conv(32, 3, 2), conv(48, 3, 2), conv(64), conv(96), full(128)),
    (COMMITTEE,),
    fits=(0.25, 0.65),
    batch=128,
    steps=10_000,
    rate=4e-3,
)
DEFAULT = Preset(
    name="default",
    stride=8,
    smallest=14,
    nets=(SCREEN, SIEVE, VERIFIER),
    vote_limits=(0, 1, 2, 3),
    objective="cost",
    penalty=0.3,
    views=4,
)
FINE = replace(
    DEFAULT,
    nets=(
        SCREEN,
        SIEVE,
        replace(
            VERIFIER,
            size=63,
            context=1.5,
            blocks=_plain(
                conv(16, 3, 2), conv(32, 3, 2), conv(64, 3, 2), conv(96), conv(128), full(128)
            ),
            batch=64,
            steps=14_000,
            box_weight=12,
        ),
    ),
)
"""The default preset for slender objects, whose thin parts a small crop blurs away.

A small error also costs a narrow box more of its overlap.
"""
WIDE = replace(
    DEFAULT,
    nets=(
        replace(
            SCREEN,
            blocks=_plain(conv(32, 4, 4), conv(32, 3, 2), conv(48), conv(64, 2)),
            steps=2000,
        ),
        replace(
            SIEVE, blocks=_plain(conv(32, 4, 4), conv(64, 3, 2), conv(96), full(128)), steps=3500
        ),
        replace(
            VERIFIER,
            size=39,
            blocks=_plain(
                conv(32, 3, 2), conv(64, 3, 2), conv(96), conv(128), conv(160), full(192)
            ),
            steps=5200,
        ),
    ),
)
"""The default preset for many classes, which the narrow nets have no room for."""

# The paper gives 48 maps for Conv1 and no other size; these come near its Table 1. The third fully
# connected layer is the head, whose softmax the paper replaces by SVM_FC2.
PAPER = Preset(
    name="paper",
    stride=16,
    smallest=28,
    nets=(
        NetPlan(
            "cnn",
            64,
            None,
            (
                Block(trunk=(conv(48, 3, 2), POOL)),
                Block(trunk=(conv(128), conv(128), POOL)),
                Block(trunk=(conv(224, pad=1), conv(128, pad=1), POOL)),
                Block(trunk=(full(2048),)),
                Block(trunk=(full(2048),)),
            ),
            (
                Wiring(singles=True, groups=20, group_size=6, stacked=20, stack_size=30),
                Wiring(singles=True, groups=40, group_size=6, stacked=20, stack_size=50),
                Wiring(singles=True, groups=60, group_size=6, stacked=20, stack_size=70),
                Wiring(whole=True),
                Wiring(whole=True, stacked=10, stack_size=70, stack_from=2),
            ),
            fits=(0.25, 0.5),
            batch=64,
            steps=2000,
            rate=1.5e-3,
            adaptive=False,
        ),
    ),
    vote_limits=(0, 1, 2, 5, 10, 26),
    objective="f1",
    # Any stiffer, and the first layer's SVMs rank textured objects below flat ground, so that
    # equation 6 finds them no threshold to reject at.
    penalty=3e-4,
    views=1,
)
