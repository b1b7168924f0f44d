"""What each stage must compute for the path, so that the rest can be left out of its graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from skysift.schemas.manifest import Manifest, Svm


def needs(
    svms: Sequence[Svm], wanted: Iterable[int], first: int, last: int
) -> tuple[list[int], list[int]]:
    """The SVMs that these need, themselves included, and the maps of block `last` that they read.

    The search stops at an SVM of a block before `first`: its output comes in the carry.
    """
    found, queue = set(), list(wanted)
    while queue:
        if (number := queue.pop()) not in found:
            found.add(number)
            queue += svms[number].inputs if svms[number].block >= first else ()
    maps = {one for number in found if svms[number].block == last for one in svms[number].maps}
    return sorted(found), sorted(maps)


@dataclass(frozen=True)
class Work:
    blocks: range
    svms: list[int]
    """Those that it computes."""
    maps: list[int] | None
    """The only maps of its last block that it computes; None for all."""
    carried_in: list[int]
    carried_out: list[int] | None
    """SVMs whose margins follow the feature maps in the carry. None if no stage goes on from it."""


def plan_work(manifest: Manifest, pruned: Iterable[int]) -> list[Work]:
    """`pruned` are the stages that have a head on just the maps that their SVMs read."""
    plans: list[Work] = []
    onward: list[int] | None = None
    for number, stage in reversed(list(enumerate(manifest.stages))):
        first = manifest.stages[number - 1].block + 1 if stage.reads == "carry" else 0
        needed, maps = needs(
            manifest.svms, [*stage.reads_svms, *(onward or ())], first, stage.block
        )
        carried = [i for i in needed if manifest.svms[i].block < first]
        own = [i for i in needed if i not in carried]
        blocks = range(first, stage.block + 1)
        plans.append(Work(blocks, own, maps if number in pruned else None, carried, onward))
        onward = carried if stage.reads == "carry" else None
    return plans[::-1]
