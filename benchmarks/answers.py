"""Marked answers to prompts that the replay fit has not seen. They are kept in a cache folder.

python benchmarks/answers.py DATA CACHE
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from common import KEY, LARGE, SCHEMES, SMALL, encode_prompts, load, unseen_prompts

import hfwm

SPANISH = [
    f"Responde en español. {request} {topic}."
    for request in ("Escribe un texto largo sobre", "Explica con detalle")
    for topic in (
        *("la historia de Madrid", "el ciclo del agua", "la música flamenca", "los volcanes"),
        *("la vida en el campo", "el cambio climático", "la cocina mexicana", "el sistema solar"),
        *("los Juegos Olímpicos", "la agricultura", "la pintura de Goya", "el sueño"),
    )
]


class Run(NamedTuple):
    writer: str
    temperature: float
    answers: int
    tokens: int
    scheme: str = "TextSeal"
    prompts: list[str] | None = None


TEMPERATURES, COLD = (0.1, 0.3, 0.5, 0.7, 1.0), (0.1, 0.3)
RUNS = {
    "main": Run(LARGE, 0.7, 96, 400),
    "cold": Run(LARGE, 0.3, 24, 200),
    "hot": Run(LARGE, 1.2, 24, 120),
    "spanish": Run(LARGE, 0.7, 24, 150, prompts=SPANISH),
    "distilgpt2": Run("distilbert/distilgpt2", 0.7, 24, 120),
    **{kind.__name__: Run(SMALL, 0.7, 24, 200, kind.__name__) for kind in SCHEMES},
    "long TextSeal": Run(SMALL, 0.7, 96, 400),
    "long SuffixCascade": Run(SMALL, 0.7, 40, 400, "SuffixCascade"),
    **{f"TextSeal at {t}": Run(SMALL, t, 48, 300) for t in TEMPERATURES},
    **{f"SuffixCascade at {t}": Run(SMALL, t, 32, 300, "SuffixCascade") for t in COLD},
}


def watermark(name: str):
    return getattr(hfwm, RUNS[name].scheme)(KEY)


def prompts_of(name: str, data: Path) -> list[str]:
    return sorted(RUNS[name].prompts or unseen_prompts(data)[-RUNS[name].answers :], key=len)


def answers(name: str, data: Path, cache: Path) -> list[str]:
    run, path = RUNS[name], cache / f"{name}.json"
    if not path.exists():
        model, tokenizer = load(run.writer)
        prompts, texts = prompts_of(name, data), []
        torch.manual_seed(0)
        for start in range(0, len(prompts), 48):
            inputs = encode_prompts(tokenizer, prompts[start : start + 48])
            ids = model.generate(
                custom_generate=hfwm.BestOfN(tokenizer, n=1),  # finished answers leave the batch
                **inputs,
                watermarking_config=watermark(name),
                do_sample=True,
                temperature=run.temperature,
                top_p=0.9,
                max_new_tokens=run.tokens,
            )
            texts += tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], True)
        cache.mkdir(exist_ok=True)
        path.write_text(json.dumps(texts))
    return json.loads(path.read_text())


if __name__ == "__main__":
    for name in RUNS:
        print(name, len(answers(name, *map(Path, sys.argv[1:]))), flush=True)
