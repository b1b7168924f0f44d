"""The two detectors of Canévet and Fleuret, each scored once on every position of its scenes.

HOG with a linear SVM finds pedestrians, and Haar features with AdaBoost find faces. Both mine the
face-free scenes of Wu et al.; INRIA's own scenes are not to be had.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from skimage.feature import haar_like_feature_coord
from sklearn.ensemble import AdaBoostClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skysift.geometry.jit import compiled
from skysift.pipelines.jobs import in_threads

SCALE_STEP = 1.6


def gray(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


def scenes_of(images, window):
    """Each image at every scale at which the window fits with room to move."""
    scenes = []
    for image in images:
        while (np.array(image.shape) >= np.add(window, 8)).all():
            scenes.append(image)
            image = cv2.resize(
                image, None, fx=1 / SCALE_STEP, fy=1 / SCALE_STEP, interpolation=cv2.INTER_AREA
            )
    return scenes


def anywhere(scenes, window, count, rng):
    """(scene, x, y), uniform over all positions."""
    shapes = np.array([scene.shape for scene in scenes]) - window + 1
    chosen = rng.choice(len(scenes), count, p=shapes.prod(axis=1) / shapes.prod(axis=1).sum())
    return chosen, rng.integers(shapes[chosen, 1]), rng.integers(shapes[chosen, 0])


class Hog:
    """Dalal and Triggs's descriptor: 9 orientations, 8 px cells, 2 × 2 blocks, L2-Hys.

    Libraries give it only on their cells' grid, and the paper's lattice is every pixel. So blocks
    are computed here at every pixel, and a window's descriptor is every eighth of them.
    """

    window, positive_radius = (128, 64), 2

    @staticmethod
    def blocks(image):
        pixels = np.sqrt(image.astype(np.float32))
        magnitude, angle = cv2.cartToPolar(
            cv2.Sobel(pixels, -1, 1, 0, ksize=1), cv2.Sobel(pixels, -1, 0, 1, ksize=1)
        )
        apart = np.abs(
            (angle % np.float32(np.pi) * np.float32(9 / np.pi))[..., None]
            - np.arange(9, dtype=np.float32)
        )
        votes = np.maximum(0, 1 - np.minimum(apart, 9 - apart)) * magnitude[..., None]
        cells = cv2.boxFilter(votes, -1, (8, 8), anchor=(0, 0), normalize=False)[:-7, :-7]
        return _normalised(
            np.concatenate([cells[:-8, :-8], cells[:-8, 8:], cells[8:, :-8], cells[8:, 8:]], axis=2)
        )

    def features(self, image, x, y):
        blocks = self.blocks(image)
        return np.array(
            [
                blocks[top : top + 113 : 8, left : left + 49 : 8].ravel()
                for left, top in zip(x, y, strict=True)
            ]
        )

    def fit(self, features, is_object):
        svm = LinearSVC(C=0.01, tol=0.01, random_state=0, dual=True).fit(features, is_object)
        return svm.coef_[0].astype(np.float32), float(svm.intercept_[0])

    def responses(self, classifier, image):
        blocks, (height, width) = self.blocks(image), np.subtract(image.shape, self.window) + 1
        parts = (classifier[0].reshape(105, 36) @ blocks.reshape(-1, 36).T).reshape(
            15, 7, *blocks.shape[:2]
        )
        return (
            sum(
                parts[i, j, 8 * i : 8 * i + height, 8 * j : 8 * j + width]
                for i, j in np.ndindex(15, 7)
            )
            + classifier[1]
        )

    def decide(self, classifier, features):
        return features @ classifier[0] + classifier[1]


@compiled
def _normalised(blocks):
    for block in blocks.reshape(-1, 36):
        for cap in (0.2, 1.0):
            total = np.float32(0.01 if cap < 1 else 1e-3)
            for value in block:
                total += value * value
            gain = np.float32(1) / np.sqrt(total)
            for i in range(36):
                block[i] = min(block[i] * gain, np.float32(cap))
    return blocks


@compiled
def _vote(response, sums, spread, corners, weights, threshold, below, above):
    """Add one stump's vote at every position."""
    width = response.shape[1]
    values = np.empty(width, np.int32)
    for y in range(len(response)):
        values[:] = 0
        for k in range(len(weights)):
            row, weight = sums[y + corners[k, 0], corners[k, 1] :], weights[k]
            for x in range(width):
                values[x] += weight * row[x]
        for x in range(width):
            response[y, x] += above if values[x] > threshold * spread[y, x] else below


class Haar:
    """Viola and Jones's features on a window of unit variance, and boosted stumps."""

    window, positive_radius = (24, 24), 0
    stumps, tried = 300, 20
    """Each stump is the best of so many features."""

    def __init__(self):
        rectangles, _ = haar_like_feature_coord(
            12, 12, ["type-2-x", "type-2-y", "type-3-x", "type-3-y", "type-4"]
        )
        chosen = rectangles[np.random.default_rng(0).permutation(len(rectangles))[:1200]]
        self.corners = np.zeros((len(chosen), 25, 25), np.float32)  # weights on the integral image
        for weights, parts in zip(self.corners, chosen, strict=True):
            for k, ((top, left), (bottom, right)) in enumerate(parts):
                sign = (1, -2, 1)[k] if len(parts) == 3 else (-1) ** k
                for row, column, corner in (
                    (top, left, 1),
                    (bottom + 1, right + 1, 1),
                    (top, right + 1, -1),
                    (bottom + 1, left, -1),
                ):
                    weights[2 * row, 2 * column] += sign * corner

    def features(self, image, x, y):
        windows = np.array(
            [image[top : top + 24, left : left + 24] for left, top in zip(x, y, strict=True)],
            np.float32,
        )
        sums = np.pad(windows.cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0))).reshape(len(x), -1)
        return (
            sums
            @ self.corners.reshape(len(self.corners), -1).T
            / (windows.std(axis=(1, 2))[:, None] + 1)
        )

    def fit(self, features, is_object):
        boost = AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=1, max_features=self.tried),
            n_estimators=self.stumps,
            random_state=0,
        )
        boost.fit(features, is_object)
        return [
            (
                tree.feature[0],
                tree.threshold[0],
                *(weight * (2 * tree.value[1:, 0].argmax(axis=1) - 1)),
            )
            for tree, weight in zip(
                (stump.tree_ for stump in boost.estimators_),
                boost.estimator_weights_ / 2,
                strict=False,
            )
        ]

    def responses(self, classifier, image):
        sums, squares = cv2.integral2(image)
        height, width = np.subtract(image.shape, self.window) + 1
        total, energy = (
            t[24:, 24:] - t[:-24, 24:] - t[24:, :-24] + t[:-24, :-24] for t in (sums, squares)
        )
        spread = (np.sqrt(np.maximum(energy / 576 - (total / 576) ** 2, 0)) + 1).astype(np.float32)
        response = np.zeros((height, width), np.float32)
        for feature, threshold, below, above in classifier:
            at = np.argwhere(weights := self.corners[feature])
            _vote(
                response, sums, spread, at, weights[*at.T].astype(np.int32), threshold, below, above
            )
        return response

    def decide(self, classifier, features):
        return sum(
            np.where(features[:, f] > threshold, above, below)
            for f, threshold, below, above in classifier
        )


@dataclass
class Experiment:
    kind: Hog | Haar
    scenes: list
    training: tuple
    """The features of the objects, and of random background."""
    held_out: tuple
    """The features of other objects, and other scenes."""
    first: object
    responses: list

    def features(self, scene, x, y):
        return np.vstack(
            list(
                in_threads(
                    lambda n: self.kind.features(self.scenes[n], x[scene == n], y[scene == n]),
                    np.unique(scene),
                )
            )
        )

    def retrained(self, minings):
        """A classifier for each set of mined samples. Features are computed once for all."""
        places = np.vstack([np.column_stack([m.scenes, m.x, m.y]) for m in minings])
        distinct, rows = np.unique(places, axis=0, return_inverse=True)
        table, (objects, background) = self.features(*distinct.T), self.training
        for own in np.split(rows, np.cumsum(list(map(len, minings)))[:-1]):
            features = np.vstack([objects, background, table[own]])
            yield self.kind.fit(features, np.arange(len(features)) < len(objects))

    def miss_rates(self, classifier, false_rates):
        """On held-out objects, at these false positives a window on held-out scenes."""
        objects, scenes = self.held_out
        background = np.concatenate(
            [r.ravel() for r in in_threads(lambda s: self.kind.responses(classifier, s), scenes)]
        )
        limits = np.quantile(background, 1 - np.asarray(false_rates))
        return (self.kind.decide(classifier, objects)[:, None] <= limits).mean(axis=0)


def prepare(kind, crops, backgrounds):
    """Every fifth crop, and every tenth image, is held out."""
    top, left = (np.subtract(crops[0].shape, kind.window) // 2).tolist()
    objects = np.vstack([kind.features(crop, [left], [top]) for crop in crops])
    held = (
        np.arange(len(objects)) // 20 % 5 == 0
    )  # in runs, so that a crop and its mirror stay together
    scenes = scenes_of([image for i, image in enumerate(backgrounds) if i % 10], kind.window)
    experiment = Experiment(
        kind, scenes, (), (objects[held], scenes_of(backgrounds[::10], kind.window)), None, []
    )
    background = experiment.features(
        *anywhere(scenes, kind.window, 10_000, np.random.default_rng(0))
    )
    experiment.training = objects[~held], background
    features = np.vstack(experiment.training)
    experiment.first = kind.fit(features, np.arange(len(features)) < (~held).sum())
    experiment.responses = list(
        in_threads(lambda scene: kind.responses(experiment.first, scene), scenes)
    )
    return experiment


def experiments(faces: Path, pedestrians: Path, with_people: set[str]):
    paths = sorted((faces / "train_non_face_scenes").glob("*.jpg"))
    crops = [gray(path) for path in sorted((pedestrians / "pos_person").iterdir())]
    yield (
        "pedestrians",
        prepare(Hog(), crops, [gray(path) for path in paths if path.stem not in with_people]),
    )
    crops = [
        gray(path) for path in sorted((faces / "caltech_faces" / "Caltech_CropFaces").glob("*.jpg"))
    ]
    small = [cv2.resize(crop, (24, 24), interpolation=cv2.INTER_AREA) for crop in crops]
    yield "faces", prepare(Haar(), small, [gray(path) for path in paths[::3]])
