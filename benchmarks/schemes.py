"""Schemes compared on one model, by `hfwm.evaluate`. It saves the report as JSON and HTML.

python benchmarks/schemes.py DATA REPORT.json [SCHEME...], by default every token scheme
"""

import sys
from pathlib import Path

from common import KEY, SAMPLING, SCHEMES, SMALL, load, read_rows, unseen_prompts

import hfwm

data, path = map(Path, sys.argv[1:3])
kinds = [getattr(hfwm, name) for name in sys.argv[3:]] or SCHEMES
report = hfwm.evaluate(
    *load(SMALL),
    [kind(KEY) for kind in kinds],
    unseen_prompts(data)[-24:],
    human_texts=[
        own["text"]
        for own in read_rows(data, "human")
        if own["lang"] == "en" and own["domain"] in ("encyclopedic", "news", "narrative", "answer")
    ],
    rewriter="google/flan-t5-small",
    batch_size=48,
    **SAMPLING,
)
report.save(path)
report.save(path.with_suffix(".html"))
print(report)
