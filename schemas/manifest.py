"""The model manifest: what `manifest.json` holds. docs/formats.md describes each field."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from skysift.schemas import limits

MODEL_FORMAT = 1
MANIFEST_FILE = "manifest.json"
TRAINING_FILE = "training.json"
WEIGHTS_FILE = "weights.safetensors"
DEVICE_GRAPHS = ("halve", "cut", "take", "join_bytes", "join_floats")
"""Graphs without weights that keep pixels and feature maps on a GPU between stages."""
POINT_REACH = 0.75
"""The default matching distance for points, in object sizes."""

FileName = Annotated[str, Field(pattern=r"^[a-z0-9_]+\.[a-z]+$")]
"""A bare name, so that a manifest cannot point outside its folder."""
Size = Annotated[int, Field(ge=1, le=4096)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Objective = Literal["f1", "precision", "recall", "cost"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Imagery(Record):
    """How source pixels become the bytes that the graphs read."""

    bands: Annotated[tuple[str, ...], Field(min_length=1, max_length=limits.BANDS)]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The source values, band by band, that become 0 and 255."""
    resolution: Positive | None
    """Metres a source pixel in training, if that was known."""
    scale: Annotated[float, Field(ge=1 / 4096, le=16)]
    """Working pixels a source pixel, at that resolution."""

    @model_validator(mode="after")
    def _one_range_a_band(self) -> Self:
        if not len(self.bands) == len(self.low) == len(self.high):
            raise ValueError("each band needs one low and one high value")
        return self


class Scan(Record):
    """The lattice of windows. At level l a pixel is 2**l working pixels."""

    window: Size
    stride: Size
    first_level: Annotated[int, Field(ge=0, le=4)]
    levels: Annotated[int, Field(ge=1, le=8)]

    @property
    def scanned(self) -> range:
        return range(self.first_level, self.first_level + self.levels)

    @property
    def depth(self) -> int:
        """Levels in the pyramid: one more than is scanned, to cut large boxes from."""
        return self.first_level + self.levels + 1

    @property
    def cell(self) -> int:
        """The side of the fixed squares, in working pixels, inside which stages drop duplicates."""
        return max(512, self.stride << self.scanned[-1])


class Layer(Record):
    kind: Literal["conv", "pool", "full"]
    """A convolution or a fully connected layer, each with ReLU, or max pooling."""
    maps: int = 0
    kernel: int = 1
    stride: int = 1
    pad: int = 0


class Block(Record):
    """Layers up to a place where SVMs read: the end of `side`, or of `trunk` if there is none."""

    trunk: tuple[Layer, ...]
    side: tuple[Layer, ...] = ()


class Net(Record):
    name: str
    size: Size
    """The side of its input, in pixels."""
    context: Positive
    """The side of its input over the longer side of an object that fits it best."""
    blocks: tuple[Block, ...]


class Svm(Record):
    """A linear SVM on some maps of a block, or on the outputs of earlier SVMs."""

    net: int
    block: int
    layer: int
    """Its layer in the SVM network, from 1."""
    maps: tuple[int, ...] = ()
    inputs: tuple[int, ...] = ()


class Platt(Record):
    """log-odds = slope * margin + shift (equation 5)."""

    slope: float
    shift: float


class Voter(Record):
    """An SVM on the activation path. Its thresholds are log-odds; None never votes."""

    svm: int
    platt: Platt
    reject_below: float | None
    accept_above: float | None
    weight: Positive


class Stage(Record):
    file: FileName
    net: int
    block: int
    """The last block that it computes."""
    reads: Literal["dense", "window", "box", "carry"]
    voters: Annotated[tuple[Voter, ...], Field(min_length=1)]
    scorer: int
    score: Platt
    """Turns the margin of the SVM `scorer` into the probability that the box is an object."""
    duplicates: Share | None = None
    """After this stage a box goes if a better one overlaps it by more than this IoU."""
    multiply_adds: int = 0
    """For one window; a dense stage's shared convolutions are counted once."""

    @property
    def integer_file(self) -> str:
        """The same graph with 8-bit layers, for a CPU. A model has it if its checksums name it."""
        return self.file.replace(".", "_int8.")

    @property
    def reads_svms(self) -> list[int]:
        return [self.scorer, *(voter.svm for voter in self.voters)]


class Outcome(Record):
    """How the model did on its validation scenes at one vote limit."""

    vote_limit: float
    threshold: float
    precision: float
    recall: float
    f1: float
    ap50: float
    cost: float
    """Multiply-adds, as a share of running every window through every stage."""


class Manifest(Record):
    format_version: int = MODEL_FORMAT
    preset: str
    classes: Annotated[tuple[str, ...], Field(min_length=1, max_length=limits.CLASSES)]
    imagery: Imagery
    scan: Scan
    object_size: Positive
    """The median longer side of an object, in working pixels."""
    points: bool
    """Whether it learned from points, each given a box of `object_size`."""
    nets: tuple[Net, ...]
    svms: tuple[Svm, ...] = ()
    stages: tuple[Stage, ...] = ()
    vote_limit: Annotated[float, Field(ge=0)] = 0
    """O_lim of equation 7."""
    overlap: Share = 0.4
    """Of two detections that overlap by more than this IoU, the worse goes."""
    threshold: Share = 0.5
    validation: tuple[Outcome, ...] = ()
    rounds: int = 0
    """Rounds of mining that it was trained on."""
    checksums: dict[FileName, str] = {}

    @property
    def matching_distance(self) -> float:
        """How far from its point a detection may be, in working pixels; 0 to match boxes by IoU."""
        return POINT_REACH * self.object_size if self.points else 0

    @model_validator(mode="after")
    def _stages_are_whole(self) -> Self:
        for number, stage in enumerate(self.stages):
            if (stage.reads == "dense") != (number == 0):
                raise ValueError("the first stage, and no other, is dense")
            if not 0 <= stage.net < len(self.nets):
                raise ValueError(f"{stage.file} names a net that is not there")
            if any(not 0 <= voter.svm < len(self.svms) for voter in stage.voters):
                raise ValueError(f"{stage.file} names an SVM that is not there")
        return self
