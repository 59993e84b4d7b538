"""A signed result verifies, with any JOSE library, only as it was signed and for its own text."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jwcrypto import jwk, jws

import hfwm
from hfwm.signing.keys import SigningKeys
from hfwm.signing.results import verify
from tests.helpers import KEY, ROOT, generate
from tests.test_cli import run  # noqa: F401

FIXTURES = ROOT / "tests" / "fixtures" / "signing-1"


@pytest.fixture
def hfwm_command(run, chat_model, writer, tokenizer):  # noqa: F811
    """Runs in a folder with a watermark file, a marked text, and its signed result."""
    hfwm.TextSeal(KEY).save("wm.json", chat_model)
    text = tokenizer.decode(generate(writer, hfwm.TextSeal(KEY))[0])
    Path("text.txt").write_text(f"{text}\nThe end.")
    code, out, _ = run("detect", "-w", "wm.json", "--sign", "text.txt")
    assert code == 0
    Path("result.json").write_text(out)
    return run


def saved():
    return json.loads(Path("result.json").read_text())


def test_a_result_verifies_for_its_text_alone(hfwm_command):
    code, out, _ = hfwm_command("verify", "result.json", "text.txt")
    assert (code, "verdict: watermarked" in out, "about text.txt" in out) == (0, True, True)
    assert not {"score", "p_value", "key_fingerprint"} & saved().keys()
    assert out.endswith("Not signed, and so not checked: file\n")
    assert "was not checked" in hfwm_command("verify", "result.json")[1]

    for encoding in ("utf-8-sig", "utf-16"):  # as Notepad and PowerShell save it
        Path("copy.json").write_text(json.dumps(saved(), indent=2), encoding, newline="\r\n")
        assert hfwm_command("verify", "copy.json", "text.txt")[0] == 0
    text = Path("text.txt").read_text()
    Path("notepad.txt").write_text(f"{text}\n", "utf-8-sig", newline="\r\n")
    assert "but for line ends" in hfwm_command("verify", "result.json", "notepad.txt")[1]
    Path("other.txt").write_text(text.replace("The end", "The  end"))
    code, out, error = hfwm_command("verify", "result.json", "other.txt")
    assert (code, out, "another text" in error) == (1, "", True)


def test_a_second_library_agrees(hfwm_command):
    public = jwk.JWKSet.from_json(hfwm_command("signing-key", "signing-key.json")[1])
    token, result = jws.JWS(), saved()
    token.deserialize(result.pop("jws"), public)
    assert json.loads(token.payload) | {"file": "text.txt"} == result
    assert not any(key.has_private for key in public)


@pytest.mark.parametrize("forgery", ["clear field", "own key", "stolen id", "hmac"])
def test_forgeries_fail(hfwm_command, forgery):
    claims, key_id = saved() | {"verdict": "not_detected"}, _current_key()["kid"]
    key, algorithm = jwk.JWK.generate(kty="OKP", crv="Ed25519"), "EdDSA"
    if forgery == "hmac":  # with the public key as the secret
        key, algorithm = jwk.JWK(kty="oct", k=_current_key()["x"]), "HS256"
    if forgery != "clear field":
        del claims["jws"]
        header = {
            "alg": algorithm,
            "typ": "hfwm-result",
            "jwk": key.export_public(True) if key.has_public else {},
        }
        token = jws.JWS(json.dumps(claims))
        token.add_signature(
            key, protected=header | {"kid": "x" if forgery == "own key" else key_id}
        )
        claims["jws"] = token.serialize(compact=True)
    Path("result.json").write_text(json.dumps(claims))
    code, out, error = hfwm_command("verify", "result.json")
    assert (code, out, "not verified" in error) == (1, "", True)


def _current_key():
    return json.loads(Path("signing-key.json").read_text())["keys"][0]


def test_rotation_keeps_old_results_and_destroys_the_old_key(hfwm_command):
    old = _current_key()
    Path("before.json").write_text(hfwm_command("signing-key", "signing-key.json")[1])
    Path("after.json").write_text(
        hfwm_command("signing-key", "signing-key.json", "--rotate", "--name", "Ada & Co")[1]
    )
    assert old["d"] not in Path("signing-key.json").read_text()
    assert Path("signing-key.json").stat().st_mode & 0o777 == 0o600
    assert hfwm_command("verify", "result.json", "--keys", "after.json")[0] == 0
    Path("new.json").write_text(hfwm_command("detect", "-w", "wm.json", "--sign", stdin=b"Hi")[1])
    assert "detector: Ada & Co" in hfwm_command("verify", "new.json", "--keys", "after.json")[1]
    assert hfwm_command("verify", "new.json", "--keys", "before.json")[0] == 1


def test_mistakes_are_named_and_show_no_secret(hfwm_command):
    key, watermark = _current_key(), Path("wm.json").read_text()
    Path("public.json").write_text(hfwm_command("signing-key", "signing-key.json")[1])
    Path("damaged.json").write_text(json.dumps({"keys": [key | {"d": key["d"][:-2]}]}))
    Path("newer.json").write_text(json.dumps({"version": 2, "keys": [key]}))
    Path("signing-key.json").rename("private.json")
    for arguments, cause in {
        ("verify", "result.json"): "--keys",
        ("verify", "private.json", "--keys", "public.json"): "no signed result",
        ("verify", "text.txt", "--keys", "public.json"): "no signed result",
        ("verify", "result.json", "--keys", "wm.json"): "not a signing key file",
        ("verify", "result.json", "--keys", "damaged.json"): "damaged",
        ("verify", "result.json", "--keys", "newer.json"): "newer hfwm",
        ("signing-key", "wm.json", "--rotate"): "not a signing key file",
        ("signing-key", "public.json", "--rotate"): "cannot sign",
        ("signing-key", "typo.json", "--rotate"): "no typo.json",
        ("signing-key", Path("private.json").read_text()): "looks like a key",
        ("detect", "-w", "wm.json", "--show", "private.json"): "key",
        ("detect", "-w", "wm.json", "--sign", "-o", "out.csv", "text.txt"): "--sign",
    }.items():
        code, out, error = hfwm_command(*arguments)
        assert (code, cause in error) == (2, True), arguments
        assert key["d"][:20] not in out + error
        assert str(KEY) not in out + error
    assert Path("wm.json").read_text() == watermark


def test_servers_that_start_together_get_one_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        opened = list(pool.map(SigningKeys.open, [tmp_path / "keys.json"] * 8))
    assert opened == [SigningKeys.load(tmp_path / "keys.json")] * 8
    assert opened[0].keys[0]["d"] not in repr(opened[0])


@given(st.data())
def test_no_change_to_a_jws_changes_what_it_says(data):
    keys = SigningKeys.load(FIXTURES / "public-keys.json")
    token = json.loads((FIXTURES / "result.json").read_text())["jws"]
    at, new = data.draw(st.integers(0, len(token) - 1)), data.draw(st.text(max_size=2))
    try:
        claims = verify(token[:at] + new + token[at + 1 :], keys)
    except ValueError:
        return
    assert claims == verify(token, keys)


def test_the_files_of_version_1_still_serve(hfwm_command):
    shutil.copy(FIXTURES / "signing-key.json", "signing-key.json")
    public = ["--keys", FIXTURES / "public-keys.json"]
    out = hfwm_command("verify", FIXTURES / "result.json", FIXTURES / "text.txt", *public)[1]
    assert "verdict: watermarked" in out
    Path("new.json").write_text(hfwm_command("detect", "-w", "wm.json", "--sign", "text.txt")[1])
    assert "detector: Example Corp" in hfwm_command("verify", "new.json", *public)[1]
