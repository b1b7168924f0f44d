"""One stage as an ONNX graph. docs/graphs.md describes its tensors.

After the CNN's layers, values are laid out (what, windows), so that the vote runs along whole rows.
"""

import math
from itertools import groupby

import numpy as np
from torch import nn

from skysift.export.builder import Graph
from skysift.schemas.manifest import Layer
from skysift.schemas.values import Array
from skysift.training.cnn import BOX, CLASSES, INPUT_SCALE, LARGEST_LOG_SIZE, Unit
from skysift.training.costs import Shape, walk
from skysift.training.network import Network
from skysift.training.pruning import Work

NEVER = 1e30


class StageBuilder:
    def __init__(self, network: Network, number: int, work: Work) -> None:
        self.network, self.manifest, self.work = network, network.manifest, work
        self.number, self.stage = number, network.manifest.stages[number]
        self.cnn = network.cnns[self.stage.net]
        self.dense = self.stage.reads == "dense"
        self.g = Graph(self.stage.file.removesuffix(".onnx"))
        self.multiply_adds = 0.0
        self.step = 1
        """Input pixels from one value of the current maps to the next."""
        self.margins: list[str] = []
        self.rows: list[int] = []
        """The SVM in each row of the margins."""

    def _count(self, weights: Array, side: int) -> None:
        shared = (self.manifest.scan.stride / self.step) ** 2
        self.multiply_adds += weights.size * (shared if self.dense else side**2)

    def _first_conv(self, pixels: str, layer: Layer, weights: Array, bias: Array) -> str:
        """Reads the bytes as they lie, bands interleaved, as one wide map: no transpose."""
        g, bands = self.g, weights.shape[1]
        x = g("Unsqueeze", g.cast(g("Reshape", pixels, [0, 0, -1]), np.float32), [1])
        wide = weights.transpose(0, 2, 3, 1).reshape(len(weights), 1, layer.kernel, -1)
        strides, pads = [layer.stride, layer.stride * bands], [layer.pad, layer.pad * bands] * 2
        return g("Conv", x, wide * INPUT_SCALE, bias, strides=strides, pads=pads)

    def _layers(
        self,
        x: str,
        shape: Shape,
        layers: tuple[Layer, ...],
        units: nn.Module,
        maps: list[int] | None,
    ) -> str:
        """`maps` are the only ones wanted of the last layer with weights."""
        g = self.g
        last = max((i for i, layer in enumerate(layers) if layer.kind != "pool"), default=None)
        for i, ((layer, _, end), unit) in enumerate(
            zip(walk(shape, layers), units.children(), strict=True)
        ):
            self.step *= layer.stride
            if not isinstance(unit, Unit):
                x = g("MaxPool", x, kernel_shape=[layer.kernel] * 2, strides=[layer.stride] * 2)
                continue
            weights, bias = unit.folded()
            if i == last and maps is not None:
                weights, bias = weights[maps], bias[maps]
            self._count(weights, end.side)
            if layer.kind == "full":
                x = g("Gemm", g("Flatten", x), weights, bias, transB=1)
            elif x == "pixels":
                x = self._first_conv(x, layer, weights, bias)
            else:
                x = g("Conv", x, weights, bias, strides=[layer.stride] * 2, pads=[layer.pad] * 4)
            x = g("Relu", x)
        return x

    def _linear(self, tap: str, side: int, weights: Array, bias: Array) -> str:
        """(outputs, windows) of linear functions of each window's maps."""
        g = self.g
        self.multiply_adds += weights.size
        if not self.dense:
            return g("Transpose", g("Gemm", g("Flatten", tap), weights, bias, transB=1))
        kernels = weights.reshape(len(weights), -1, side, side)
        strides = [self.manifest.scan.stride // self.step] * 2
        return g("Reshape", g("Conv", tap, kernels, bias, strides=strides), [len(weights), -1])

    def _features(self, maps: str) -> str:
        """(windows, values) floats."""
        return self.g("Flatten", maps)

    def _head(self) -> tuple[Array, Array]:
        """Box and classes. The SVMs take the place of the head's own score."""
        if self.work.maps is not None:
            packed = self.network.pruned_heads[self.number]
            weights, bias = packed[:, :-1], packed[:, -1]
        else:
            state = self.cnn.heads[self.stage.block].state_dict()
            weights, bias = (state[key].numpy(force=True) for key in ("weight", "bias"))
        rows = slice(BOX.start, None if len(self.manifest.classes) > 1 else BOX.stop)
        return weights[rows], bias[rows]

    def _all_margins(self) -> str:
        if len(self.margins) > 1:
            self.margins = [self.g("Concat", *self.margins, axis=0)]
        return self.margins[0]

    def _margins_of(self, numbers: list[int]) -> str:
        return self.g("Gather", self._all_margins(), [self.rows.index(i) for i in numbers], axis=0)

    def _input(self) -> str:
        g, net, bands = self.g, self.cnn.spec, len(self.manifest.imagery.bands)
        if self.dense:
            return g.input("pixels", np.uint8, [1, "height", "width", bands])
        if self.stage.reads != "carry":
            return g.input("pixels", np.uint8, ["windows", net.size, net.size, bands])
        shape, carried = self.cnn.shapes[self.work.blocks.start][0], self.work.carried_in
        x = g.input("carry", np.float32, ["windows", shape.size + len(carried)])
        if carried:
            self.margins.append(g("Transpose", g.rows(x, shape.size, shape.size + len(carried), 1)))
            self.rows += carried
            x = g.rows(x, 0, shape.size, 1)
        return g("Reshape", x, [-1, shape.maps, shape.side, shape.side])

    def _blocks(self) -> tuple[str, str, str]:
        """The layers and their SVMs. Returns the trunk's end, the last maps read, and the head."""
        g, svms, work = self.g, self.manifest.svms, self.work
        x = tap = head = self._input()
        for block in work.blocks:
            spec, (start, end, read) = self.cnn.spec.blocks[block], self.cnn.shapes[block]
            last = block == self.stage.block
            maps = work.maps if last else None
            x = self._layers(
                x, start, spec.trunk, self.cnn.trunks[block], None if spec.side else maps
            )
            own = [i for i in work.svms if svms[i].block == block]
            direct = [i for i in own if svms[i].maps]
            parts = [self.network.matrix(direct, maps or range(read.maps))] if direct else []
            parts += [self._head()] if last else []
            if not parts:
                continue
            tap = self._layers(x, end, spec.side, self.cnn.sides[block], maps)
            weights, bias = map(np.concatenate, zip(*parts, strict=True))
            values = self._linear(tap, read.side, weights, bias)
            head = g.rows(values, len(direct), len(bias)) if last else head
            if direct:
                self.margins.append(g.rows(values, 0, len(direct)))
                self.rows += direct
        for _, group in groupby((i for i in work.svms if svms[i].inputs), lambda i: svms[i].layer):
            weights, bias = self.network.matrix(stacked := list(group), self.rows)
            self.multiply_adds += weights.size
            outputs = g("Sigmoid", self._all_margins())  # equation 4
            self.margins.append(g("Add", g("MatMul", weights, outputs), bias[:, None]))
            self.rows += stacked
        return x, tap, head

    def _vote(self) -> tuple[str, str]:
        """Equations 5 and 7: each window's exit, and its total after the last voter."""
        g, voters = self.g, self.stage.voters

        def column(values: list[float]) -> Array:
            return np.array(values, np.float32)[:, None]

        scores = g(
            "Mul",
            self._margins_of([v.svm for v in voters]),
            column([v.platt.slope for v in voters]),
        )
        scores = g("Add", scores, column([v.platt.shift for v in voters]))
        above = column([NEVER if v.accept_above is None else v.accept_above for v in voters])
        below = column([-NEVER if v.reject_below is None else v.reject_below for v in voters])
        yes, no = g("Greater", scores, above), g("Less", scores, below)
        ballots = g("Sub", g.cast(yes, np.float32), g.cast(no, np.float32))
        running = np.tril(
            np.tile(np.array([v.weight for v in voters], np.float32), (len(voters), 1))
        )
        totals = g("MatMul", running, ballots)
        if not self.dense:
            totals = g("Add", totals, g.input("votes", np.float32, ["windows"]))
        limit = g.input("limit", np.float32, [])
        # The earlier a voter, the higher its rank, so the greatest rank past a limit is the exit.
        ranks = column([len(voters) - turn for turn in range(len(voters))])
        accepted, rejected = (
            g("ReduceMax", g("Mul", g.cast(past, np.float32), ranks), [0], keepdims=0)
            for past in (g("Greater", totals, limit), g("Less", totals, g("Neg", limit)))
        )
        turn = g("Sub", float(len(voters) + 1), g("Max", accepted, rejected))
        exits = g("Mul", g("Sign", g("Sub", accepted, rejected)), turn)
        return exits, g("Gather", totals, len(voters) - 1, axis=0)

    def build(self) -> tuple[bytes, int]:
        """The graph, and its multiply-adds for one window."""
        g, stage = self.g, self.stage
        trunk, tap, head = self._blocks()
        exits, totals = self._vote()
        margin = g("Gather", self._all_margins(), self.rows.index(stage.scorer), axis=0)
        log_odds = g("Add", g("Mul", margin, stage.score.slope), stage.score.shift)
        kept = g("Reshape", g("NonZero", g("Greater", exits, -0.5)), [-1])

        def of_kept(value: str, axis: int = 0) -> str:
            return g("Gather", value, kept, axis=axis)

        head = of_kept(g("Transpose", head))
        log_size = g("Clip", g.rows(head, 2, 4, 1), -LARGEST_LOG_SIZE, LARGEST_LOG_SIZE)
        centre, half = g.rows(head, 0, 2, 1), g("Mul", g("Exp", log_size), 0.5)
        box = g("Concat", g("Sub", centre, half), g("Add", centre, half), axis=1)
        score, label = g("Sigmoid", of_kept(log_odds)), g("Mul", kept, 0)
        if (classes := len(self.manifest.classes)) > 1:
            first = CLASSES.start - BOX.start
            odds = g("Softmax", g.rows(head, first, first + classes, 1), axis=1)
            label = g("ArgMax", odds, axis=1, keepdims=0)
            score = g("Mul", score, g("ReduceMax", odds, [1], keepdims=0))

        g.output("exit", g.cast(exits, np.int32), np.int32, ["windows"])
        g.output("log_odds", log_odds, np.float32, ["windows"])
        g.output(
            "margins",
            self._margins_of([v.svm for v in stage.voters]),
            np.float32,
            [len(stage.voters), "windows"],
        )
        g.output("kept", kept, np.int64, ["kept"])
        g.output("votes_out", of_kept(totals), np.float32, ["kept"])
        g.output("accepted", g("Greater", of_kept(exits), 0.5), bool, ["kept"])
        g.output("score", score, np.float32, ["kept"])
        g.output("label", label, np.int64, ["kept"])
        g.output("box", g("Mul", box, 1 / self.cnn.spec.context), np.float32, ["kept", 4])
        if not self.dense:
            carry = of_kept(self._features(tap if self.work.carried_out is None else trunk))
            if self.work.carried_out:
                margins = of_kept(g("Transpose", self._margins_of(self.work.carried_out)))
                carry = g("Concat", carry, margins, axis=1)
            g.output("carry_out", carry, np.float32, ["kept", "carried"])
        return g.serialise(), math.ceil(self.multiply_adds)
