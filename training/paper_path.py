"""The paper's activation path (section 3), cut into the stages that make it cheapest to run."""

from itertools import pairwise

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from skysift.schemas.manifest import Stage, Voter
from skysift.schemas.values import Array
from skysift.training import costs, votes
from skysift.training.cnn import CLASSES
from skysift.training.network import Network
from skysift.training.pruning import needs
from skysift.training.sampler import Batch, Sampler

OBJECT_PRECISION, BACKGROUND_PRECISION = 0.99, 0.995
"""p_min of section 4.1."""
SPLIT_AT_LIMIT = 2
VALIDATION_WINDOWS = 6000


def _voters(network: Network, margins: Array, is_object: Array) -> dict[int, tuple[Voter, float]]:
    """Each SVM that reaches p_min for either class, with its recall."""
    voters = {}
    for number in range(len(network.manifest.svms)):
        platt = votes.fit_platt(margins[:, number], is_object)
        scores = votes.log_odds(platt, margins[:, number])
        accept, found = votes.precise_threshold(scores, is_object, OBJECT_PRECISION)
        reject, cleared = votes.precise_threshold(-scores, ~is_object, BACKGROUND_PRECISION)
        if found or cleared:
            below = None if reject is None else -reject
            voter = Voter(
                svm=number, platt=platt, reject_below=below, accept_above=accept, weight=1
            )
            # Nearly every window is background, so that recall is what stops windows.
            voters[number] = voter, cleared + 0.01 * found
    return voters


def _ordered(network: Network, voters: dict[int, tuple[Voter, float]], block: int) -> list[Voter]:
    """A block's voters by recall for each map that they add; with no new map, by recall."""
    svms = network.manifest.svms
    left = {i: costs.maps_read(svms, i, block) for i in voters if svms[i].block == block}
    order: list[Voter] = []
    read: set[int] = set()
    while left:
        best = max(left, key=lambda i: voters[i][1] / (len(left[i] - read) + 1e-3))
        read |= left.pop(best)
        order.append(voters[best][0])
    return order


def _dense_voters(network: Network, first: list[Voter], natural: Array) -> int:
    """How many of the first block's voters to run dense: the rest wait for cut windows."""
    manifest = network.manifest
    net, bands = manifest.nets[0], len(manifest.imagery.bands)
    start, _, tap = costs.block_shapes(net, bands)[0]
    alone = sum(costs.multiply_adds(start, net.blocks[0].trunk))
    shared = alone * (manifest.scan.stride / net.size) ** 2
    later = alone + tap.size * len(first) + costs.cutting_cost(net.size)
    exits = np.abs(votes.cross(first, natural, np.zeros(len(natural)), SPLIT_AT_LIMIT)[0])

    def cost(count: int) -> float:
        numbers, maps = needs(manifest.svms, [voter.svm for voter in first[:count]], 0, 0)
        dense = len(maps) * (shared / tap.maps + tap.side**2 * (len(numbers) + CLASSES.start))
        return float(dense + ((exits == 0) | (exits > count)).mean() * later)

    return min(range(1, max(len(first), 2)), key=cost)


def _pruned_head(network: Network, stage: Stage, objects: Batch) -> Array:
    """A head on just the maps that the dense stage computes, taught by the net's last."""
    _, maps = needs(network.manifest.svms, stage.reads_svms, 0, 0)
    taps = network.taps(0, objects.pixels)
    last = network.cnns[0].heads[-1].state_dict()
    wanted = taps[-1].reshape(len(objects), -1) @ last["weight"].numpy(force=True).T
    wanted += last["bias"].numpy(force=True)
    features = taps[0][:, maps].reshape(len(objects), -1)
    ridge = Ridge(alpha=float(features.var(axis=0).sum()) + 1e-6).fit(features, wanted)
    return np.column_stack([ridge.coef_, ridge.intercept_]).astype(np.float32)


def fit_paper_path(network: Network, training: Sampler, validation: Sampler) -> None:
    """Give the network its stages. Equation 6 is met on balanced validation windows."""
    svms, count = network.manifest.svms, VALIDATION_WINDOWS
    natural = validation.crops(validation.anywhere(count), augment=False)
    objects = validation.crops(validation.on_objects(count, near_misses=0), augment=False)
    everywhere = network.read_crops(0, natural.pixels).margins
    background = everywhere[(natural.target == 0) & (natural.weight > 0)]
    framed = network.read_crops(0, objects.pixels[objects.target >= 0.75]).margins
    each = min(len(background), len(framed))
    margins = np.concatenate([framed[:each], background[:each]])
    is_object = np.arange(2 * each) < each

    voters = _voters(network, margins, is_object)
    last = max(i for i, svm in enumerate(svms) if svm.maps)  # SVM_FC2
    for number in (0, last):  # a stage stands at both ends even if nothing there can vote
        if not any(svms[i].block == svms[number].block for i in voters):
            platt = votes.fit_platt(margins[:, number], is_object)
            mute = Voter(svm=number, platt=platt, reject_below=None, accept_above=None, weight=1)
            voters[number] = mute, 0
    by_block = [_ordered(network, voters, b) for b in range(len(network.manifest.nets[0].blocks))]
    path = [voter for block in by_block for voter in block]
    dense = _dense_voters(network, by_block[0], everywhere)
    exits = np.abs(votes.cross(path, everywhere, np.zeros(len(everywhere)), SPLIT_AT_LIMIT)[0])
    ends = sorted({dense, *np.cumsum([len(block) for block in by_block]).tolist()})
    # A later stage that stops next to none of the windows reaching it is merged with the next.
    cuts = [0, dense]
    for end in (end for end in ends if end > dense):
        reaching = (exits == 0) | (exits > cuts[-1])
        if (
            end == len(path)
            or (reaching & (exits != 0) & (exits <= end)).sum() > 0.05 * reaching.sum()
        ):
            cuts.append(end)

    stages = []
    for turn, (start, end) in enumerate(pairwise(cuts)):
        own = path[start:end]
        ranking = {v.svm: average_precision_score(is_object, margins[:, v.svm]) for v in own}
        scorer = last if end == len(path) else max(ranking, key=lambda number: ranking[number])
        stages.append(
            Stage(
                file=f"stage{turn + 1}.onnx",
                net=0,
                block=svms[own[-1].svm].block,
                reads="dense" if turn == 0 else "window" if turn == 1 else "carry",
                voters=tuple(own),
                scorer=scorer,
                score=votes.fit_platt(margins[:, scorer], is_object),
            )
        )
    network.revise(stages=tuple(stages), vote_limit=SPLIT_AT_LIMIT)
    taught = training.crops(training.on_objects(count // 2, near_misses=0))
    network.pruned_heads = {0: _pruned_head(network, stages[0], taught)}
