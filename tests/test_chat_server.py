"""The real `openai` client gets marked answers, and no request gets around the mark."""

import json
import os
from contextlib import contextmanager
from types import SimpleNamespace

import openai
import pytest
import torch
import transformers as hf
from transformers.cli.serving.utils import Modality

import hfwm
from hfwm.serving.chat import ChatServer
from hfwm.serving.desk import Desk
from hfwm.serving.engine import MarkedModel, Ticket
from hfwm.serving.prompts import CheckedPrompts
from hfwm.signing.keys import SigningKeys
from tests.helpers import BOS, KEY
from tests.serving import TRUSTED, serving

WM = hfwm.SuffixCascade(KEY, payload_bits=4)
# The client warns that /v1/completions is old.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")
HELLO = [{"role": "user", "content": "Hello"}]


@contextmanager
def standard_output_to(path):
    """For a process that is started inside this context."""
    saved = os.dup(1)
    with path.open("w") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@pytest.fixture(scope="module", params=[False, True], ids=["generate", "batching"])
def server(request, chat_model, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    desk = Desk(hfwm.Detector(WM, tokenizer, fpr=1e-6), SigningKeys.open(folder / "keys"))
    with standard_output_to(folder / "receipts"):
        chat = ChatServer(WM, str(chat_model), 11, request.param, cache_tokens=1024)

    def receipt(response_id):
        lines = map(json.loads, (folder / "receipts").read_text().splitlines())
        [found] = [line for line in lines if line["request_id"] in response_id]
        return found

    with serving(desk, chat) as http:
        client = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="none", max_retries=0)
        settings = {"model": str(chat_model), "max_tokens": 60}
        yield SimpleNamespace(
            engine=chat.engine,
            limit=1024 if request.param else 2048,
            http=http,
            client=client,
            settings=settings,
            ask=lambda **own: client.chat.completions.create(messages=HELLO, **settings | own),
            detect=lambda text: http.post("/detect", json={"text": text}, headers=TRUSTED).json(),
            receipt=receipt,
        )
        client.close()
    chat.engine.shutdown()


def text_of(reply):
    return reply.choices[0].message.content


def test_an_ordinary_request_is_sampled_and_marked(server):
    replies = [server.ask(extra_headers={"x-request-id": "mine"}) for _ in range(2)]
    assert text_of(replies[0]) != text_of(replies[1])
    for reply in replies:
        assert server.detect(text_of(reply))["payload"] == 11
        receipt = server.receipt(reply.id)
        assert receipt["n_marked"] + receipt["n_skipped"] == reply.usage.completion_tokens == 60
        assert (receipt["key_fingerprint"], receipt["detectable"]) == (WM.fingerprint, True)


def test_empty_settings_mean_none(server):
    for empty in ({"stop": []}, {"stop": ""}, {"logit_bias": {}}):
        assert server.ask(**empty).usage.completion_tokens == 60


def test_streams_and_the_other_two_apis(server):
    chunks = list(server.ask(stream=True, temperature=0.7, top_p=0.9))
    assert len(chunks) > 2
    assert server.receipt(chunks[0].id)["detectable"]
    model = server.settings["model"]
    texts = [
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
        server.client.completions.create(prompt="Hello", **server.settings).choices[0].text,
        server.client.responses.create(model=model, input="Hi", max_output_tokens=60).output_text,
    ]
    assert all(server.detect(text)["is_watermarked"] for text in texts)
    assert [listed.id for listed in server.client.models.list()] == [model]


@pytest.mark.parametrize("stream", [False, True])
def test_no_request_removes_or_replaces_the_mark(server, stream):
    for greedy in ({"temperature": 0}, {"temperature": 1e-40}, {"top_p": 0}):
        with pytest.raises(openai.BadRequestError, match="cannot mark"):
            server.ask(stream=stream, **greedy)
    for settings in (
        {"watermarking_config": None},
        {"watermarking_config": {"bias": 0}},
        {"custom_generate": "somewhere"},
        {"ticket": None},
        {"do_sample": False},
        {"do_sample": None},
        {"top_k": 1},
        {"top_k": "1"},
        {"min_p": 1.0},
        {"num_beams": 2},
        {"temperature": float("nan")},
    ):
        with pytest.raises(openai.BadRequestError):
            server.ask(stream=stream, extra_body={"generation_config": json.dumps(settings)})
    with pytest.raises(openai.BadRequestError, match="pinned"):
        server.ask(stream=stream, model="another")
    with pytest.raises(openai.UnprocessableEntityError, match="Unexpected fields"):
        server.ask(stream=stream, extra_body={"watermarking_config": None})
    with pytest.raises(openai.BadRequestError, match="empty"):
        server.client.completions.create(prompt="", stream=stream, **server.settings)
    for path in ("/reset", "/load_model", "/v1/audio/transcriptions"):
        assert server.http.post(path).status_code == 404
    assert server.detect(text_of(server.ask()))["is_watermarked"]


def test_an_answer_ends_where_the_context_or_the_cache_does(server, tokenizer):
    def complete(n_tokens):
        prompt = " the" * n_tokens
        assert len(tokenizer.encode(prompt)) == n_tokens
        return server.client.completions.create(prompt=prompt, **server.settings)

    reply = complete(server.limit - 5)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (5, "length")
    with pytest.raises(openai.BadRequestError, match="at most"):
        complete(server.limit)


def test_a_malformed_request_gets_its_cause(server):
    for body, cause in [
        ({"messages": [{"content": "Hi"}]}, "lacks the field 'role'"),
        ({"messages": "Hi"}, "wrong type"),
        ({"messages": HELLO, "chat_template_kwargs": {"chat_template": "Hi"}}, "variables"),
    ]:
        response = server.http.post("/v1/chat/completions", json=body)
        assert (response.status_code, cause in response.text) == (400, True)
    assert text_of(server.ask(extra_body={"chat_template_kwargs": {"enable_thinking": False}}))


def test_a_message_names_no_file_or_address(tmp_path):
    def inputs(url):
        message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
        handler = CheckedPrompts(None, None)
        return handler.get_processor_inputs_from_messages([message], Modality.VLM)

    assert inputs("data:image/png;base64,AAAA")[0]["content"][0]["type"] == "image"
    for url in (str(tmp_path / "private.png"), "https://example.invalid/a.png"):
        with pytest.raises(ValueError, match="opens no address or file"):
            inputs(url)


def test_the_operator_may_serve_greedy_requests_unmarked(server, monkeypatch):
    monkeypatch.setattr(server.engine, "serves_unmarked", True)
    first, second = (server.ask(temperature=0) for _ in range(2))
    assert text_of(first) == text_of(second)
    assert not server.detect(text_of(first))["is_watermarked"]
    receipt = server.receipt(first.id)
    assert (receipt["scheme"], receipt["n_skipped"], receipt["detectable"]) == (None, 60, False)
    assert server.receipt(server.ask().id)["detectable"]


def test_health_follows_the_model(server, monkeypatch):
    assert server.http.get("/health").status_code == 200
    monkeypatch.setattr(server.engine, "is_dead", True)
    assert server.http.get("/health").status_code == 503


def test_a_sentence_watermark_streams_flat_tokens(chat_model, tokenizer, sem, capsys):
    model, sent = hf.AutoModelForCausalLM.from_pretrained(chat_model), []
    MarkedModel(model, tokenizer, sem)
    streamer = SimpleNamespace(put=lambda tokens: sent.extend(tokens.tolist()), end=lambda: None)
    settings = {"input_ids": torch.tensor([[BOS]]), "do_sample": True, "max_new_tokens": 30}
    ids = model.generate(ticket=Ticket("one", True), streamer=streamer, **settings)
    assert sent == ids[0].tolist()
    assert json.loads(capsys.readouterr().out)["scheme"] == sem.name
