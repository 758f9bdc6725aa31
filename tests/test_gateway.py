"""The server's gateway and one replica, in this process and without Ray."""

import asyncio
import logging
import threading
from contextlib import contextmanager

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import adaptmt
import stores
from adaptmt import AdaptmtError
from adaptmt.executors.resources import Allocation
from adaptmt.serving.choosing import chosen_package
from adaptmt.serving.review import Reviewed
from adaptmt.serving.server import access, dispatching
from adaptmt.serving.server.batching import Batcher
from adaptmt.serving.server.deployment import Server
from shell import command
from tiny_models import PAIRS, SOURCES

ONE, URL = Allocation(1, 1, 0), "http://127.0.0.1:5000"
DIRECTION = {"source": "en", "target": "de"}


def gateway_of(package, review=None):
    """`review` stands in for the model."""
    server = Server(package)
    replica = server.replica(ONE)()
    if review:
        replica._loaded.review = review
    return server.gateway(ONE, "127.0.0.1", lambda name, *rest: getattr(replica, name)(*rest))


def shouting(lines):
    return [Reviewed(each.upper(), []) for each in lines]


@contextmanager
def client_of(*arguments):
    with TestClient(gateway_of(*arguments), base_url=URL) as client:
        yield client


def ask(client, q, path="/translate", **more):
    return client.post(path, json={"q": q, **DIRECTION, **more})


@pytest.fixture(scope="module")
def loaded(model_folder):
    return adaptmt.load(model_folder("t5"), "en", "de", precision="fp32", max_length_ratio=1)


@pytest.fixture(scope="module")
def client(loaded):
    with client_of(loaded.package, shouting) as client:
        yield client


def test_it_answers_what_python_gives(loaded):
    with client_of(loaded.package) as client:
        reply = ask(client, SOURCES[:3], review=True).json()
    expected = loaded.review(SOURCES[:3])
    assert reply["translatedText"] == [each.text for each in expected]
    assert [[x["reason"] for x in flags] for flags in reply["flags"]] == [
        [x.reason for x in each.flags] for each in expected
    ]
    assert any(reply["flags"])


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"q": "größe", **DIRECTION, "api_key": "", "format": None}},
        {"data": {"q": "größe", **DIRECTION}},
        {"params": {"q": "größe", **DIRECTION}},
        {"files": {k: (None, x) for k, x in {"q": "größe", **DIRECTION}.items()}},
        {"content": "q=größe&source=EN&target=de-AT".encode()},
    ],
)
def test_every_kind_of_body_is_read(client, request_):
    assert client.post("/translate", **request_).json() == {"translatedText": "GRÖSSE"}


@given(st.lists(st.text("ab \n\r\t"), max_size=4))
def test_a_list_gets_a_list_and_the_white_space_stays(client, texts):
    assert ask(client, texts).json() == {"translatedText": [each.upper() for each in texts]}


def test_html_keeps_its_markup_and_its_code(client):
    page = '<p title="tip">one &amp; two</p>\n<pre>keep</pre><p>three</p>'
    expected = '<p title="TIP">ONE &amp; TWO</p>\n<pre>keep</pre><p>THREE</p>'
    assert ask(client, page, format="html").json()["translatedText"] == expected


def test_languages_are_listed_and_detected(client):
    assert client.get("/languages").json() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]
    texts = ["Please shake the bottle before you open it.", "Bitte die Flasche vorher schütteln."]
    english, german = ask(client, texts, source="auto").json()["detectedLanguage"]
    assert english["confidence"] > 90 > 10 > german["confidence"]
    assert ask(client, texts[1], "/detect").json()[0]["language"] == "de"


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"json": DIRECTION}, 400, "parameter q"),
        ({"json": {"q": 7, **DIRECTION}}, 400, "parameter q"),
        ({"json": {"q": "a", **DIRECTION, "format": "pdf"}}, 400, "parameter format"),
        ({"json": {"q": "a", "source": "en", "target": "fr"}}, 400, "en to de, not en to fr"),
        ({"json": {"q": "a", "source": "en", "target": "de-Cyrl"}}, 400, "not en to de-Cyrl"),
        ({"json": ["a"]}, 400, "not a JSON object"),
        ({"content": b"{", "headers": {"content-type": "application/json"}}, 400, "cannot be read"),
        ({"content": b"q=gr%F6sse&source=en&target=de"}, 400, "not in UTF-8"),
        ({"json": {"q": "<div>" * 600, **DIRECTION, "format": "html"}}, 400, "nested deeper"),
        ({"content": b"a" * (2 * 2**20 + 1)}, 413, "2 MiB"),
        ({"json": {"q": ["a"] * 4097, **DIRECTION}}, 413, "4,096 texts"),
        ({"json": {"q": "\n".join(map(str, range(4097))), **DIRECTION}}, 413, "4,096 segments"),
        ({"json": {"q": "a" * 100_001, **DIRECTION}}, 413, "100,000 characters"),
        ({"data": {"q": "a"}, "headers": {"origin": "https://example.org"}}, 403, "web page"),
        ({"data": {"q": "a"}, "headers": {"host": "example.org:5000"}}, 403, "web page"),
    ],
)
def test_a_bad_request_gets_its_cause(client, request_, status, cause):
    reply = client.post("/translate", **request_)
    assert reply.status_code == status and cause in reply.json()["error"]


def test_with_a_key_only_its_holder_translates_and_other_addresses_need_one(loaded, monkeypatch):
    for host in ("0.0.0.0", "", "::", "example.org"):
        with pytest.raises(AdaptmtError, match="needs an API key"):
            access.api_key(host)
    monkeypatch.setenv("ADAPTMT_API_KEY", "schlüssel")
    with client_of(loaded.package, shouting) as client:
        for path in ("/translate", "/suggest", "/remove", "/detect", "/metrics"):
            assert ask(client, "a", path, api_key="wrong").status_code == 403
        assert ask(client, "a", api_key="schlüssel").status_code == 200
        assert all(client.get(x).status_code == 200 for x in ("/languages", "/health", "/ready"))
    monkeypatch.setenv("ADAPTMT_API_KEY", "secret")
    with client_of(loaded.package, shouting) as client:
        ask(client, ["a", "b"], api_key="secret")
        printed = client.get("/metrics", headers={"authorization": "Bearer secret"}).text
    found = {x.name: x.value for y in text_string_to_metric_families(printed) for x in y.samples}
    assert (found["adaptmt_segments_total"], found["adaptmt_requests_total"]) == (2, 1)


def test_edits_apply_to_the_next_request(loaded, tmp_path):
    stores.build(loaded.translator, PAIRS[:10], tmp_path / "store", stores.TRUSTING, real=True)
    package = chosen_package(
        loaded.package.model.name, "en", "de", [tmp_path / "store"], precision="fp32"
    )
    source, stored = PAIRS[0]
    with client_of(package) as client:
        assert ask(client, source, "/suggest", s="Salz.").json() == {"success": True}
        assert ask(client, source, review=True).json() == {
            "translatedText": "Salz.",
            "flags": [],
            "match": 100,
        }
        assert ask(client, source, "/remove", s="Salz.").json()["removed"] == 1
        assert ask(client, source).json()["translatedText"] == stored
        command("datastore", "add", tmp_path / "store", "--source", source, "--target", "Mehl.")
        assert ask(client, source).json()["translatedText"] == "Mehl."
        assert ask(client, source, "/suggest", s=" ").status_code == 400
        assert ask(client, None, "/remove").status_code == 400
        assert ask(client, ["a", "b"], "/suggest", s=["c", "d " * 9000]).status_code == 413
    assert len(stores.pairs_in(tmp_path / "store")) == 11


def test_a_server_without_a_datastore_refuses_edits(client):
    reply = ask(client, "a", "/suggest", s="b")
    assert reply.status_code == 409 and "--datastore" in reply.json()["error"]


def at_once(gateway, scenario):
    async def run():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(gateway), base_url=URL) as x:
            await asyncio.wait_for(scenario(x), 60)

    asyncio.run(run())


def test_a_word_passes_a_long_request_and_a_full_queue_refuses(loaded, monkeypatch):
    monkeypatch.setattr(dispatching, "QUEUED_REQUESTS", 2)
    long, may_end = "long " * 300, threading.Event()

    def review(lines):
        assert "long" not in lines[0] or may_end.wait(60)
        return shouting(lines)

    async def scenario(client):
        waiting = {asyncio.create_task(ask(client, f"{long}{n}")) for n in range(3)}
        (refused,), waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        assert refused.result().status_code == 429 and refused.result().headers["retry-after"]
        assert (await ask(client, "word")).json()["translatedText"] == "WORD"
        may_end.set()
        assert [(await each).status_code for each in waiting] == [200, 200]

    at_once(gateway_of(loaded.package, review), scenario)


def test_long_requests_share_batches_and_one_that_fails_fails_alone_and_unlogged(loaded, caplog):
    batches, secret = [], "my salary" * 120

    def review(lines):
        batches.append(lines)
        return shouting(lines) if secret not in lines else {}[secret]

    async def scenario(client):
        texts = [secret, *(f"line {number}" * 170 for number in range(8))]
        failed, *replies = await asyncio.gather(*(ask(client, each) for each in texts))
        assert [x.json()["translatedText"] for x in replies] == [x.upper() for x in texts[1:]]
        assert failed.status_code == 500

    logging.getLogger("adaptmt").addHandler(caplog.handler)
    at_once(gateway_of(loaded.package, review), scenario)
    assert max(map(len, batches)) > 2
    assert "KeyError" in caplog.text and "salary" not in caplog.text


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), max_size=12))
def test_a_batcher_gives_each_caller_its_own_result_whoever_gives_up(items):
    def doubled(batch):
        assert sum(batch[:-1]) < 10
        return [2 * each for each in batch]

    async def run():
        batcher = Batcher(doubled, int, 10)
        tasks = [(asyncio.create_task(batcher(size)), stays) for size, stays in items]
        await asyncio.sleep(0)
        for task, stays in tasks:
            if not stays:
                task.cancel()
        return [await task for task, stays in tasks if stays]

    assert asyncio.run(run()) == [2 * size for size, stays in items if stays]
