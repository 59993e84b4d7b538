"""`POST /detect` and its page, over real sockets and in a real browser."""

import asyncio
import hashlib
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import hfwm
from hfwm.serving.access import client_of, read_tokens
from hfwm.serving.desk import Desk
from hfwm.serving.queues import Queues
from hfwm.signing.keys import SigningKeys
from hfwm.signing.results import SignedResult, verify
from tests.helpers import KEY, PROSE, generate
from tests.serving import TOKEN, TRUSTED, serving
from tests.test_browser import CHROMIUM, HOSTILE, browser  # noqa: F401

CURRENT, RETIRED = hfwm.SuffixCascade(KEY, payload_bits=4), hfwm.TextSeal(KEY + 1)


@pytest.fixture(scope="module")
def desk(tokenizer, tmp_path_factory):
    keys = SigningKeys.open(tmp_path_factory.mktemp("desk") / "keys.json", HOSTILE)
    return Desk(hfwm.Detector([CURRENT, RETIRED], tokenizer), keys)


@pytest.fixture(scope="module")
def http(desk):
    with serving(desk) as client:
        yield client


@pytest.fixture(scope="module")
def marked(writer, tokenizer):
    return tokenizer.decode(generate(writer, CURRENT.with_payload(7), n=80)[0])


def test_outsiders_get_the_signed_verdict_and_no_more(http, marked, tmp_path):
    result = http.post("/detect", json={"text": marked}).json()
    assert result.keys() == SignedResult.model_fields.keys()
    (tmp_path / "keys").write_text(http.get("/.well-known/jwks.json").text)
    claims = verify(json.dumps(result), keys := SigningKeys.load(tmp_path / "keys"))
    assert (claims.is_watermarked, claims.fpr) == (True, 1e-3)
    assert claims.sha256 == hashlib.sha256(marked.encode()).hexdigest()
    assert "d" not in keys.keys[0]


def test_a_token_adds_scores_passages_and_payloads(http, desk, marked):
    text = PROSE[:3000] + marked + PROSE[3000:6000]
    result = http.post("/detect", json={"text": text}, headers=TRUSTED).json()
    expected = desk.detector.locate(text)
    vllm = [result[name] for name in ("score", "p_value", "num_scored_tokens", "is_watermarked")]
    assert vllm == [expected.score, expected.p_value, expected.n_scored, True]
    [region] = result["regions"]
    assert [region] == expected.to_dict()["regions"]
    assert region["start"] < 3000 + len(marked) / 2 < region["end"]
    assert region["payload"] == 7
    assert verify(json.dumps(result), desk.keys).is_watermarked
    wrong = {"Authorization": f"Bearer {TOKEN}x"}
    assert http.post("/detect", json={"text": text}, headers=wrong).status_code == 401


def test_many_clients_each_get_their_own_verdict(http, marked, writer, tokenizer):
    retired = tokenizer.decode(generate(writer, RETIRED)[0])
    texts = [marked, PROSE[:3000], "", retired, PROSE * 2 + marked]
    verdicts = ["watermarked", "not_detected", "inconclusive", "watermarked", "watermarked"]
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda text: http.post("/detect", json={"text": text}).json(), texts * 4)
    assert [result["verdict"] for result in results] == verdicts * 4


def test_a_text_that_fails_takes_no_other_with_it(desk, marked):
    async def together():
        checks = [queues.check_text(text, "anybody") for text in (marked, [-1], "")]
        return await asyncio.gather(*checks, return_exceptions=True)

    queues = Queues(desk)
    first, failure, last = asyncio.run(together())
    assert isinstance(failure, ValueError)
    assert (first.signed["verdict"], last.signed["verdict"]) == ("watermarked", "inconclusive")


def test_a_file_is_read_and_never_touches_the_disk(http, marked, monkeypatch):
    monkeypatch.delattr("tempfile.SpooledTemporaryFile.rollover")
    content = f"<!--{'x' * 2**21}--><p>{marked}</p>".encode()
    result = http.post("/detect", files={"file": ("a.html", content)}).json()
    assert (result["is_watermarked"], result["read_as"]) == (True, "HTML")
    assert result["sha256"] == hashlib.sha256(content).hexdigest()


def test_bad_requests_are_named_and_never_quoted(http, caplog):
    caplog.set_level(logging.INFO)
    as_json, word = {"Content-Type": "application/json"}, "confidential"
    for status, request in [
        (422, {"json": {"text": [word]}}),
        (422, {"json": {word: word}}),
        (422, {"content": f'{{"text": "{word}', "headers": as_json}),
        (422, {"content": f'{{"text": "{word}\\ud800"}}', "headers": as_json}),
        (422, {"content": "[" * 100_000, "headers": as_json}),
        (422, {"content": word, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}),
        (422, {"files": {word: (word, word)}}),
        (422, {"files": [("file", (word, word))] * 2}),
        (422, {"files": {"file": (word, f"%PDF-{word}")}}),
        (422, {"files": {"file": ("wm.json", CURRENT.file_text())}}),
        (415, {"data": {"text": word}}),
        (400, {"json": {"text": word}, "headers": {"Host": "rebound.example"}}),
    ]:
        response = http.post("/detect", **request)
        assert response.status_code == status, request
        assert len(response.json()["detail"]) > 20
        assert word not in response.text + caplog.text
        assert str(KEY) not in response.text + caplog.text
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_size_and_rate_are_limited(desk):
    with serving(desk, per_minute=3, max_bytes=1000) as http:
        assert "0.001 MB" in http.post("/detect", json={"text": "a" * 1000}).json()["detail"]
        headers = TRUSTED | {"Content-Type": "application/json"}
        assert (
            http.post("/detect", content=iter([b" " * 600] * 2), headers=headers).status_code == 413
        )
        guess = {"Authorization": "Bearer guess"}
        replies = [
            http.post("/detect", json={"text": ""}, headers=h) for h in ({}, {}, guess, {}, TRUSTED)
        ]
    assert [reply.status_code for reply in replies] == [200, 200, 401, 429, 200]
    assert 0 < int(replies[3].headers["Retry-After"]) <= 60


def test_one_ipv6_subscriber_is_one_client():
    hosts = ["2001:db8::1", "2001:db8::2", "2001:db8:1::1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"]
    assert len({client_of(SimpleNamespace(client=SimpleNamespace(host=h))) for h in hosts}) == 4


def test_slow_requests_hold_up_nobody(http, desk, monkeypatch):
    def stuck(data, name):
        if data == b"slow":
            reached.release(), finish.wait(60)
        return check_file(data, name)

    def upload(content, client):
        files, headers = {"file": ("a", content)}, {"X-Forwarded-For": client}
        return http.post("/detect", files=files, headers=headers).status_code

    reached, finish, check_file = threading.Semaphore(0), threading.Event(), desk.check_file
    monkeypatch.setattr(desk, "check_file", stuck)
    monkeypatch.setattr("hfwm.serving.app.UPLOAD_SECONDS", 0.5)
    address = http.base_url.host, http.base_url.port
    with ThreadPoolExecutor(6) as pool, socket.create_connection(address, 60) as dawdler:
        slow = [pool.submit(upload, b"slow", "192.0.2.1") for _ in range(6)]
        reached.acquire(timeout=60)
        head = "POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        dawdler.sendall(f"{head}Content-Length: 9\r\n\r\n{{".encode())
        assert http.post("/detect", json={"text": "Hi"}).status_code == 200
        assert dawdler.recv(99).startswith(b"HTTP/1.1 408")
        assert upload(b"quick", "192.0.2.2") == 200
        assert upload(b"of another size " * 20_000, "192.0.2.1") == 200
        monkeypatch.setattr("hfwm.serving.queues.MAX_WAITING_EACH", 6)
        assert [upload(b"quick", client) for client in ("192.0.2.1", "192.0.2.2")] == [503, 200]
        monkeypatch.setattr("hfwm.serving.queues.MAX_WAITING", 6)
        assert upload(b"one too many", "192.0.2.2") == 503
        assert not any(job.done() for job in slow)
        finish.set()
        assert [job.result() for job in slow] == [200] * 6


def test_it_describes_itself(http):
    assert http.get("/health").json() == {"status": "ok"}
    operation = http.get("/openapi.json").json()["paths"]["/detect"]["post"]
    assert set(operation["requestBody"]["content"]) == {"application/json", "multipart/form-data"}
    assert http.get("/docs").status_code == http.post("/v1/chat/completions").status_code == 404


def test_a_token_file_must_hold_strong_tokens(tmp_path):
    (tmp_path / "tokens").write_text(f"{TOKEN}\n\n{TOKEN}2 \n", "utf-8-sig", newline="\r\n")
    assert read_tokens(tmp_path / "tokens") == [TOKEN, f"{TOKEN}2"]
    for content in ("", "hunter2", CURRENT.file_text()):
        (tmp_path / "tokens").write_text(content)
        with pytest.raises(ValueError, match="one token a line"):
            read_tokens(tmp_path / "tokens")


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")
def test_the_page(browser, http, desk, marked):  # noqa: F811
    page, requested, problems = browser.new_page(), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(str(http.base_url))
    page.get_by_label("Paste the text").fill(marked)
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("#verdict")).to_have_text("Watermark found")
    expect(page.locator("#detector")).to_have_text(HOSTILE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    claims = verify(download.value.path().read_text(), desk.keys)
    assert claims.sha256 == hashlib.sha256(marked.encode()).hexdigest()

    page.emulate_media(media="print")
    expect(page.locator("form")).to_be_hidden()
    assert claims.checked_at[:10] in page.locator("main").inner_text()
    assert verify(page.locator("#jws").inner_text(), desk.keys) == claims
    page.emulate_media(media="screen")
    page.get_by_label("Paste the text").fill("Another text")
    expect(page.locator("#result")).to_be_hidden()

    dropped = page.evaluate_handle(
        "([text, name]) => { const d = new DataTransfer();"
        "d.items.add(new File([text], name)); return d }",
        [PROSE[:3000], HOSTILE],
    )
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.locator("#verdict")).to_have_text("No watermark found")
    expect(page.locator("#about")).to_have_text(f"The file {HOSTILE}")
    page.locator("#file").set_input_files({"name": "a.pdf", "mimeType": "", "buffer": b"%PDF-1"})
    expect(page.get_by_role("status")).to_contain_text("damaged")
    expect(page.locator("#result")).to_be_hidden()
    assert (page.evaluate("window.hit"), problems) == (None, [])
    assert all(url.startswith(str(http.base_url)) for url in requested)
