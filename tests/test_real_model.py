"""The main job, on a small chat model."""

import pytest
import torch

import hfwm
from tests.helpers import KEY, PROSE, ROUTES, generate

pytestmark = pytest.mark.real
PROMPTS = ["Tell me a story about a fox.", "Describe a city of the future, in some detail, please."]


def chat_ids(tokenizer):
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    return tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )


def answers(real, wm, route, n):
    model, tokenizer = real
    inputs = chat_ids(tokenizer)
    settings = {"temperature": 0.9, "top_p": 0.95, "attention_mask": inputs.attention_mask}
    return generate(model, wm, route, inputs.input_ids, n, min_new_tokens=n, **settings)


def test_the_routes_agree(real):
    first, *others = (answers(real, hfwm.TextSeal(KEY), route, 12) for route in ROUTES)
    assert all(torch.equal(first, other) for other in others)


def test_marked_answers_are_found_and_reading_helps(real):
    (model, tokenizer), wm = real, hfwm.TextSeal(KEY)
    texts = tokenizer.batch_decode(answers(real, wm, "apply", 120))
    plain, reading = hfwm.Detector(wm, tokenizer), hfwm.Detector(wm, tokenizer, model=model)
    results = plain.detect_batch(texts), reading.detect_batch(texts)
    assert all(result.is_watermarked for result in results[0])
    results += (reading.detect_batch(texts, prompts=PROMPTS),)
    alone, read, prompted = (-sum(result.log10_p for result in own) for own in results)
    assert 1.5 * alone < read < prompted
    # The model knows this licence by heart, so a mark could not have shown in it.
    assert reading.detect(PROSE[:1000]).doubt == "too_predictable"
    [region] = reading.locate(PROSE[:2000] + "\n\n" + texts[0]).regions
    assert region.start == pytest.approx(2000, abs=150)
