"""Mining a store: shards run to one shared time horizon, and the earliest K samples are kept."""

import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from skysift.formats import files
from skysift.formats.samples import TABLE_FILE, patch_kind
from skysift.formats.scenes import WorkingScene
from skysift.formats.store import Store, read_table, store_stamp, write_summary
from skysift.mining import diversity
from skysift.mining.miner import Mined, Miner, Strategy
from skysift.mining.slope import with_slope
from skysift.pipelines.jobs import Counts, Execution, fingerprint, packed, run_job, shared_detector
from skysift.pipelines.scoring import ModelScorer
from skysift.runtime.detector import Detector
from skysift.runtime.model import Model
from skysift.schemas.tables import SAMPLES, SAMPLES_FILE, SAMPLES_FORMAT
from skysift.schemas.values import Array, Device

SHARD_BYTES = 48 << 20
"""Working pixels that a shard holds decoded; its pyramids take a third more."""
PILOT_BYTES = 48 << 20
PILOT_SAMPLES = 20, 100
"""The fewest and the most that the horizon is scaled from. The pilot has only one core."""
HEADROOM = 1.5
"""A horizon that falls short costs a second pass over the store, so the first overshoots."""
DESCRIBED_AT_ONCE = 1024
DEFAULT_STRATEGY = Strategy(margin=-2)


@lru_cache(1)
def _store(path: str, stamp: str) -> Store:
    return Store(path)


@dataclass
class Finds:
    """A shard's samples, by scene and time, without their pixels."""

    shard: list[int]
    found: Mined
    features: list[Array]
    counts: Counts


@dataclass(frozen=True)
class Mining:
    """A mining job, as references that any worker can follow."""

    model: str
    checksum: str
    store: str
    strategy: Strategy = DEFAULT_STRATEGY
    count: int | None = None
    diverse: bool = False
    bands: tuple[str | int, ...] = ()
    held_out: dict[str, bytes] = field(default_factory=dict)
    """By image, the WKB of ground that must not be mined."""
    device: Device = "auto"
    dense: bool = True
    shard_bytes: int = SHARD_BYTES
    horizon: float = math.inf

    @classmethod
    def of(cls, model: files.Location, store: files.Location, **options: Any) -> "Mining":
        return cls(
            files.absolute(model), Model.load(model).checksum, files.absolute(store), **options
        )

    @property
    def detector(self) -> Detector:
        return shared_detector(self.model, self.checksum, self.device)

    def scenes(self, numbers: Sequence[int] | None = None) -> list[WorkingScene]:
        store = _store(self.store, store_stamp(self.store))
        manifest = self.detector.manifest
        scenes = [
            WorkingScene.of(
                scene,
                store.objects[scene.image.name],
                manifest,
                self.bands,
                shapely.from_wkb(self.held_out.get(scene.image.name)),
            )
            for scene in (store.scenes if numbers is None else [store.scenes[n] for n in numbers])
        ]
        return [scene for scene in scenes if not scene.wholly_held_out]

    def scorer(self, scenes: Sequence[WorkingScene]) -> ModelScorer:
        return ModelScorer(self.detector, scenes, self.strategy.margin, self.dense)

    def shards(self) -> list[list[int]]:
        shards = packed(self.scenes(), _bytes, self.shard_bytes)
        return [[scene.scene.number for scene in shard] for shard in shards]

    def piloted(self) -> tuple["Mining", Counts]:
        """With the slope and the first horizon learned on a few scenes, and what that took."""
        scenes = self.scenes()
        learns = self.strategy.radius == "adaptive" and isinstance(self.strategy.slope, str)
        if not (learns or self.count):
            return self, {}
        order = np.random.default_rng(self.strategy.seed).permutation(len(scenes))
        few = next(packed([scenes[i] for i in order], _bytes, PILOT_BYTES))
        scorer = self.scorer(few)
        strategy, visited = with_slope(scorer, self.strategy)
        horizon = math.inf
        if self.count:
            share = sum(map(_bytes, few)) / sum(map(_bytes, scenes))
            miner = Miner(scorer, strategy, scorer.keys)
            wanted = self.count * share * HEADROOM
            found = miner.run(enough := int(np.clip(math.ceil(wanted), *PILOT_SAMPLES)))
            visited += miner.visited
            if len(found) >= min(wanted, enough):
                horizon = found.times[-1] * wanted / min(enough, len(found))
        counts = {
            "visited": visited,
            "pilot_visited": visited,
            "dense_windows": scorer.dense_windows,
        }
        return replace(self, strategy=strategy, horizon=float(horizon)), counts

    def _search(self, shard: Sequence[int]) -> tuple[ModelScorer, Finds]:
        scorer = self.scorer(self.scenes(shard))
        miner = Miner(scorer, self.strategy, scorer.keys)
        found = miner.advance(self.horizon)
        found = found if self.diverse else found[: self.count]
        found = found[np.lexsort((found.times, found.scenes))]
        counts = {
            "visited": miner.visited,
            "positions": miner.positions,
            "dense_windows": scorer.dense_windows,
            "unfinished_shards": int(
                not miner.exhausted or miner.scenes["clock"].max() >= self.horizon
            ),
        }
        features = list(scorer.features(found.scenes, found.x, found.y)) if self.diverse else []
        return scorer, Finds(list(shard), found, features, counts)

    def search(self, shard: Sequence[int]) -> Finds:
        """Where and when the shard's samples before the horizon are found."""
        return self._search(shard)[1]

    def cut(self, finds: Finds, scorer: ModelScorer | None = None) -> Any:
        """The samples with their pixels, as an Arrow table."""
        parts, found = [SAMPLES.empty_table()], finds.found
        for start in range(0, len(found), DESCRIBED_AT_ONCE):
            scorer = scorer or replace(self, dense=False).scorer(self.scenes(finds.shard))
            parts.append(self._table(scorer, found[start : start + DESCRIBED_AT_ONCE]))
        return pa.concat_tables(parts)

    def mine_shard(self, shard: Sequence[int]) -> tuple[Finds, Any]:
        scorer, finds = self._search(shard)
        return finds, self.cut(finds, scorer)

    def _table(self, scorer: ModelScorer, found: Mined) -> Any:
        inner, pixels = scorer.describe(found.scenes, found.x, found.y)
        tiles, levels = scorer.split(found.scenes)
        scenes = [scorer.scenes[tile] for tile in tiles]
        xy = np.array([scene.to_image(at) for scene, at in zip(scenes, inner[:, :2], strict=True)])
        scale = np.array([scene.view.scale[0] for scene in scenes])
        columns = {
            "scene": [scene.scene.number for scene in scenes],
            "image_path": [scene.scene.image.name for scene in scenes],
            "level": levels,
            "column": found.x,
            "row": found.y,
            "x": xy[:, 0],
            "y": xy[:, 1],
            "size": inner[:, 2] / scale,
            "scale": scale / 2.0**levels,
            "score": found.scores.astype(np.float32),
            "time": found.times,
            "round": [scorer.manifest.rounds + 1] * len(found),
            "background": [scene.background for scene in scenes],
            "pixels": [patch.tobytes() for patch in pixels],
        }
        return pa.table(columns, SAMPLES)

    def earliest(self, times: Array, features: Sequence[Array]) -> Array:
        """The times of the samples that one process would have kept, in order."""
        order = np.argsort(times)
        if self.diverse and len(order):
            order = order[diversity.distinct(np.stack(features)[order], self.count)]
        return np.asarray(times[order[: self.count]])

    def further(self, kept: int, unfinished_shards: int) -> "Mining | None":
        """The same with a later horizon, if this one gave too few and there is more to visit."""
        if self.count is None or kept == self.count or not unfinished_shards:
            return None
        return replace(self, horizon=self.horizon * max(2, HEADROOM * self.count / max(kept, 1)))


def _bytes(scene: WorkingScene) -> int:
    return math.prod(scene.shape)


@dataclass(frozen=True)
class WriteShard:
    """Mines a shard into a file named after it, so that a retry replaces it and adds nothing."""

    mining: Mining
    folder: str

    def path(self, shard: Sequence[int]) -> str:
        return f"{self.folder}/{shard[0]:08d}.parquet"

    def __call__(self, shard: Sequence[int]) -> Counts:
        finds, table = self.mining.mine_shard(shard)
        if finds.features:
            table = table.append_column("features", pa.array(finds.features))
        with files.staged(self.path(shard)) as scratch:
            pq.write_table(
                table.replace_schema_metadata({"counts": json.dumps(finds.counts)}), scratch
            )
        return finds.counts | {"hard": len(table)}


def _one_pass(job: WriteShard, execution: Execution) -> tuple[list[str], Any, Counter[str]]:
    """The shards' files, the times of the samples to keep, and the pass's counts."""
    mining = job.mining
    pieces = {job.path(shard): shard for shard in mining.shards()}
    pixels = sum(math.prod(scene.scene.stored.rect[2:]) for scene in mining.scenes())
    run_job("Mining", job, pieces, execution, reads=[mining.model, mining.store], pixels=pixels)
    counts, times, features = Counter[str](), [], []
    for path in pieces:
        table = read_table(path, ["time", "features"])
        counts.update(json.loads(table.schema.metadata[b"counts"]))
        times.append(table["time"].to_numpy())
        if "features" in table.column_names:
            features += list(table["features"].to_numpy())
    return list(pieces), mining.earliest(np.concatenate(times), features), counts


def mine(
    mining: Mining,
    output: files.Location,
    execution: Execution | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    execution, output, start = execution or Execution(), files.absolute(output), time.perf_counter()
    files.check_output(output, overwrite, SAMPLES_FILE)
    work = files.fresh_work(output, fingerprint(mining, store_stamp(mining.store)))
    execution.progress("Mining pilot", 0, 1)
    mining, pilot = mining.piloted()
    execution.progress("Mining pilot", 1, 1)
    totals, passes = Counter(pilot), 0
    while True:
        passes += 1
        parts, kept, counts = _one_pass(WriteShard(mining, f"{work}/pass{passes}"), execution)
        totals.update(counts)
        if (later := mining.further(len(kept), counts["unfinished_shards"])) is None:
            break
        mining = later

    strategy = mining.strategy
    summary = {
        "hard": len(kept),
        **{name: totals[name] for name in ("visited", "pilot_visited", "dense_windows")},
        "positions": counts["positions"],
        "passes": passes,
        "exhausted": not counts["unfinished_shards"],
        "strategy": asdict(strategy),
        "model": mining.checksum,
        "patch": patch_kind(mining.detector.manifest),
    }
    with files.staged_folder(output, SAMPLES_FILE) as folder:
        with pq.ParquetWriter(folder / TABLE_FILE, SAMPLES, compression="zstd") as writer:
            for table in (read_table(part, SAMPLES.names) for part in parts):
                writer.write_table(table.filter(np.isin(table["time"].to_numpy(), kept)))
        summary["seconds"] = round(time.perf_counter() - start, 2)
        write_summary(folder.as_posix(), SAMPLES_FILE, SAMPLES_FORMAT, summary)
    files.remove(files.work_folder(output))
    return summary
