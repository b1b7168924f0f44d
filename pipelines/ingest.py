"""Images and labels into a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from skysift.formats import files, store
from skysift.formats.discovery import short_names
from skysift.formats.gdal import source_stamp
from skysift.formats.labels.coverage import area_layer
from skysift.formats.labels.loading import Labelled
from skysift.formats.store import Cutting
from skysift.pipelines.inputs import Data, label_summary, read_images, read_labelled
from skysift.pipelines.jobs import Counts, Execution, fingerprint, packed, run_job
from skysift.schemas import limits
from skysift.schemas.errors import InputError
from skysift.schemas.tables import STORE_FILE, STORE_FORMAT
from skysift.schemas.values import LabelledImage, Objects, Progress

FILE_PIXELS = 64_000_000
FILE_SCENES = 128
PLAN = TypeAdapter(list[Cutting])


def _pixels(cutting: Cutting) -> float:
    return max(cutting.window.width * cutting.window.height, FILE_PIXELS / FILE_SCENES)


@dataclass(frozen=True)
class WriteScenes:
    """A plan's path to one Parquet file of scenes."""

    folder: str

    def __call__(self, plan: str) -> Counts:
        cuttings = PLAN.validate_json(files.read(plan, limits.LABEL_FILE_BYTES))
        store.write_scenes(self.folder, cuttings)
        return {"scenes": len(cuttings)}


def read_with_backgrounds(data: Data, object_free: Sequence[str], progress: Progress) -> Labelled:
    labelled = read_labelled(data, progress)
    if not object_free:
        return labelled
    backgrounds = read_images(object_free, data.resolution, progress)
    paths = {item.image.path for item in labelled.images if len(item.objects)}
    if both := [image for image in backgrounds if image.path in paths]:
        raise InputError(f"{both[0].path} is given as background, but it has labelled objects.")
    empty = {image.path: LabelledImage(image, Objects.none()) for image in backgrounds}
    items = [*(item for item in labelled.images if item.image.path not in empty), *empty.values()]
    names = short_names(item.image.path for item in items)
    renamed = [replace(x, image=replace(x.image, name=names[x.image.path])) for x in items]
    return replace(labelled, images=renamed)


def contents_key(labelled: Labelled) -> str:
    """Changes when an image or a label does."""
    return fingerprint(
        *(
            fingerprint(
                item.image, source_stamp(item.image.path), item.area and item.area.wkb_hex,
                item.objects.boxes.tobytes(), item.objects.names.tolist(),
                item.objects.ignored.tobytes(),
            )
            for item in labelled.images
        )
    )  # fmt: skip


def plan_store(labelled: Labelled, folder: str, plans: str) -> tuple[dict[str, str], int]:
    """Write the plans; return them by the file each will give, and the number of scenes."""
    pieces, scenes = {}, 0
    for batch in packed(store.plan_scenes(labelled.images), _pixels, FILE_PIXELS):
        files.write(plan := f"{plans}/{scenes:08d}.json", PLAN.dump_json(batch))
        pieces[store.scenes_file(folder, scenes)] = plan
        scenes += len(batch)
    return pieces, scenes


def finish_store(labelled: Labelled, folder: str, scenes: int, shown_as: str) -> dict[str, Any]:
    """Write all but the scenes. `shown_as` is where the user will find the labelled area."""
    store.write_objects(folder, labelled.images)
    area_file = ""
    if labelled.guessed_areas:
        area_file, contents = area_layer(labelled.images)
        files.write(f"{folder}/{area_file}", contents)
    classes = Counter(name for x in labelled.images for name in x.objects.names[~x.objects.ignored])
    summary = {
        "scenes": scenes,
        **label_summary(labelled, f"{shown_as}/{area_file}"),
        "classes": dict(sorted(classes.items())),
    }
    store.write_summary(folder, STORE_FILE, STORE_FORMAT, summary)
    return summary


def build_store(
    labelled: Labelled, work: str, shown_as: str, execution: Execution
) -> dict[str, Any]:
    """Make the store `work`/store, going on from what an earlier run left there."""
    folder = f"{work}/store"
    pieces, scenes = plan_store(labelled, folder, f"{work}/plans")
    reads = [item.image.path for item in labelled.images]
    pixels = sum(item.image.width * item.image.height for item in labelled.images)
    run_job("Storing scenes", WriteScenes(folder), pieces, execution, reads=reads, pixels=pixels)
    return finish_store(labelled, folder, scenes, shown_as)


def ingest(
    data: Data,
    output: files.Location,
    execution: Execution | None = None,
    overwrite: bool = False,
    backgrounds: Sequence[str] = (),
) -> dict[str, Any]:
    execution, output = execution or Execution(), files.absolute(output)
    files.check_output(output, overwrite, STORE_FILE)
    if data.store:
        raise InputError(f"{data.store} is a store already.")
    labelled = read_with_backgrounds(data, backgrounds, execution.progress)
    work = files.fresh_work(output, contents_key(labelled))
    summary = build_store(labelled, work, output, execution)
    files.publish(f"{work}/store", output, STORE_FILE)
    files.remove(files.work_folder(output))
    return summary
