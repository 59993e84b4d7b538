"""Mark a chat model's answer, then find it: alone, and inside a longer text."""

from transformers import pipeline, set_seed

import hfwm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
set_seed(0)

pipe = pipeline("text-generation", MODEL, dtype="float32")
wm = hfwm.SuffixCascade(hfwm.new_key())
chat = [{"role": "user", "content": "Tell me a story about a fox who learns to sail."}]
with wm.apply(pipe):
    reply = pipe(chat, temperature=0.9, min_new_tokens=120, max_new_tokens=120)
answer = reply[0]["generated_text"][-1]["content"]
print(answer, end="\n\n")

print("From the text alone:", hfwm.Detector(wm, pipe.tokenizer).detect(answer))
detector = hfwm.Detector(wm, pipe.tokenizer, model=pipe.model)
print("Read with the model:", detector.detect(answer))

letter = (
    "Dear Sam,\n\nThe roof is mended at last, and the apples are nearly in. You asked for "
    f"something to read to the children, so here is what I found.\n\n{answer}\n\n"
    "Tell me what they make of it. We hope to come up in the spring, if the car holds out."
)
for region in detector.locate(letter).regions:
    print(f"Marked: characters {region.start} to {region.end} of {len(letter)}")
