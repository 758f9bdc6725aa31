"""`adaptmt serve` as users run it."""

import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from libretranslatepy import LibreTranslateAPI

import adaptmt
import shell
import stores
from tiny_models import PAIRS, SOURCES


def test_it_serves_a_client_library_outlives_a_replica_and_ends_cleanly(
    model_folder, t5, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    stores.build(t5, PAIRS[40:50], store := tmp_path / "store", stores.TRUSTING)
    options = ["--model", model_folder("t5"), "--src=en", "--tgt=de", "--datastore", store]
    command = [*shell.ADAPTMT, "serve", *options, "--precision=fp32", "--replicas=2", "--port=0"]
    environment = os.environ | {"ADAPTMT_CACHE": str(tmp_path / "cache")}
    with shell.background(*command, log=(log := tmp_path / "log"), env=environment) as server:
        in_python = adaptmt.load(model_folder("t5"), "en", "de", [store], precision="fp32")
        expected = in_python.translate(SOURCES[:8])
        shell.wait_for(lambda: "http://" in log.read_text() or server.poll() is not None)
        (url,) = re.findall(r"http://\S+", log.read_text()) or [log.read_text()] * 2
        client, direction = LibreTranslateAPI(url), {"source": "en", "target": "de"}

        def post(path, **fields):
            return httpx2.post(f"{url}/{path}", json=direction | fields, timeout=shell.TIMEOUT)

        def edit_and_read(number):
            post("suggest", q=f"Rule {number}.", s=f"Regel {number}!").raise_for_status()
            return client.translate(f"Rule {number}.", "en", "de")

        assert [each["code"] for each in client.languages()] == ["en", "de"]
        assert [client.translate(each, "en", "de") for each in SOURCES[:8]] == expected
        listening = [x.laddr.ip for x in shell.sockets_of(server) if x.status == "LISTEN"]
        assert all(each.endswith("127.0.0.1") for each in listening)

        with ThreadPoolExecutor(6) as pool:
            replies = pool.map(edit_and_read, range(36))
            first = next(replies)
            shell.titled(server, "ray::ServeReplica")[0].kill()
            assert [first, *replies] == [f"Regel {number}!" for number in range(36)]
            assert len(stores.pairs_in(store)) == 10 + 36

            lines, family = (
                [f"{x} {n}" for n in "12" for x in SOURCES[:20]],
                shell.family_of(server),
            )
            under_way = pool.submit(post, "translate", q=lines)
            shell.wait_for(lambda: 'long"} 1' in httpx2.get(f"{url}/metrics").text, pause=0.01)
            server.send_signal(signal.SIGTERM)
            assert len(under_way.result().json()["translatedText"]) == len(lines)
        assert server.wait(shell.TIMEOUT) == 0 and not shell.survivors(family)
    logged = log.read_text() + next(tmp_path.glob("cache/logs/*.log")).read_text()
    assert "Rule" not in logged and SOURCES[0] not in logged


def test_a_port_in_use_is_refused_before_ray_starts(model_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--src=en", "--tgt=de", "--port", taken.getsockname()[1]]
        with pytest.raises(adaptmt.AdaptmtError, match="Choose another --host or --port"):
            shell.command("serve", "--model", model_folder("t5"), *options)
