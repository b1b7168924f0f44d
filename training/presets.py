"""The two configurations of the one cascade: which nets, which SVMs, and how long they train."""

from dataclasses import dataclass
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


def _committee(maps: int) -> Wiring:
    return Wiring(groups=3, group_size=maps * 3 // 4, whole=True, stacked=1, stack_size=4)


# Map counts are multiples of 16, which onnxruntime's CPU convolutions work in, and no
# layer is padded: on maps this small borders are slow.
DEFAULT = Preset(
    name="default",
    stride=8,
    smallest=14,
    nets=(
        NetPlan(
            "screen",
            36,
            None,
            (Block(trunk=(conv(16, 4, 4), conv(32, 3, 2), conv(32), conv(32, 2))),),
            (_committee(32),),
            fits=(0.2, 0.45),
            batch=512,
            steps=3000,
            rate=6e-3,
        ),
        NetPlan(
            "sieve",
            23,
            1.6,
            (Block(trunk=(conv(16, 3, 2), conv(32, 3, 2), conv(48), full(64))),),
            (_committee(64),),
            fits=(0.2, 0.55),
            batch=256,
            steps=7000,
            rate=6e-3,
        ),
        NetPlan(
            "verifier",
            63,
            1.55,
            (
                Block(
                    trunk=(conv(16, 3, 2), conv(32, 3, 2), conv(48, 3, 2)),
                    side=(conv(48, 3, 2), full(64)),
                ),
                Block(trunk=(conv(160), conv(192), full(128))),
            ),
            (_committee(64), _committee(128)),
            fits=(0.25, 0.65),
            batch=64,
            steps=9000,
            rate=4e-3,
        ),
    ),
    vote_limits=(0, 1, 2, 3),
    objective="cost",
    penalty=0.3,
    views=4,
)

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
        ),
    ),
    vote_limits=(0, 1, 2, 5, 10, 26),
    objective="f1",
    # Any stiffer, and the first layer's SVMs rank textured objects below flat ground, so that
    # equation 6 finds them no threshold to reject at.
    penalty=3e-4,
    views=1,
)

PRESETS: dict[str, Preset] = {preset.name: preset for preset in (DEFAULT, PAPER)}
