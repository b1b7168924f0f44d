"""Models trained alike on different negatives, scored on the test split.

python benchmarks/mining_pays.py DATA WORK EFFORT [mined] [random] [exhaustive] [diverse]

The random baseline is given more steps, to make up for the time that the others spend mining.
"""

import sys
from pathlib import Path

import numpy as np
from common import labelled, show, skysift

from skysift.evaluation.metrics import FALSE_ALARM, HIT
from skysift.pipelines.evaluate import evaluate
from skysift.pipelines.inputs import Data

if __name__ == "__main__":
    data, work, effort = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
    rows = []
    for negatives in sys.argv[4:] or ("mined", "random", "exhaustive", "diverse"):
        length = effort * (1.3 if negatives == "random" else 1)
        options = "--negatives", negatives, "--effort", length, "--overwrite", "--no-report"
        seconds = skysift("train", *labelled(data, "train"), "-o", work / negatives, *options)[
            "seconds"
        ]
        result = evaluate(work / negatives, Data.of(data / "test", labels=str(data / "test.csv")))
        verdicts = result.judged.verdicts[0]
        recall = np.cumsum(verdicts == HIT) / result.judged.objects.sum()
        false = np.cumsum(verdicts == FALSE_ALARM).tolist()
        at = {share: np.searchsorted(recall, share / 100) for share in (90, 93)}
        rows.append(
            {
                "negatives": negatives,
                "seconds": seconds,
                "AP50": f"{result.summary['ap50']:.4f}",
                **{f"false_at_{share}%_recall": [*false, None][i] for share, i in at.items()},
            }
        )
        show(f"Effort {effort}", rows)
