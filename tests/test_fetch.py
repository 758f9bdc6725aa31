"""Against a local server that answers as the OPUS API does."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from typer.testing import CliRunner

from adaptmt.cli.main import app
from adaptmt.data.domain import Domain
from writers import sides

PAIRS = [(f"Line {n}.", f"Zeile {n}.") for n in range(300)]


def archive(corpus):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as file:
        file.writestr("LICENSE", "The terms")
        for ending, text in sides([*PAIRS, *PAIRS[:50], ("Alone", "")]).items():
            file.writestr(f"../{corpus}.de-en.{ending}", text)
    return packed.getvalue()


class Opus(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        server.asked.append(url.path)
        if url.path == "/api":
            wanted = {"source": "de", "target": "en", "preprocessing": "moses", "version": "latest"}
            has = wanted.items() <= query.items() and query["corpus"] != "Tanzil"
            found = [{"url": f"{server.url}/{query['corpus']}.zip"}] if has else []
            body = json.dumps({"corpora": found}).encode()
        else:
            body = archive(url.path[1:-4])
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:-99] if url.path in server.broken else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def opus(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Opus) as server:
        server.url, server.asked, server.broken = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch(opus, out, *options):
    options = ["--src=en", "--tgt=de", f"--out={out}", f"--api={opus.url}/api", *options]
    return CliRunner().invoke(app, ["data", "fetch", *options]).exception


def test_each_domain_arrives_split_and_without_repeats(opus, tmp_path, caplog):
    assert fetch(opus, tmp_path) is None
    assert sorted(x.name for x in tmp_path.iterdir()) == ["it", "law", "medical", "subtitles"]
    assert "OPUS has no Tanzil in en and de" in caplog.text
    domain = Domain(tmp_path / "medical", "en", "de")
    assert sorted([*domain.train, *domain.dev, *domain.test]) == sorted(PAIRS)
    assert (tmp_path / "medical/LICENSE").read_text() == "The terms"


def test_a_large_domain_is_sampled_throughout(opus, tmp_path):
    fetch(opus, tmp_path, "--domain=law", "--max-pairs=60")
    domain = Domain(tmp_path / "law", "en", "de")
    numbers = [PAIRS.index(pair) for pair in (*domain.train, *domain.dev, *domain.test)]
    assert len(numbers) == 60 and min(numbers) < 50 and max(numbers) > 250


def test_a_broken_download_leaves_nothing_and_the_next_run_goes_on(opus, tmp_path):
    opus.broken = ["/EMEA.zip"]
    assert "cannot get" in str(fetch(opus, tmp_path))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["it", "law"]
    opus.broken, opus.asked = [], []
    assert fetch(opus, tmp_path) is None
    assert {each for each in opus.asked if "zip" in each} == {"/EMEA.zip", "/OpenSubtitles.zip"}


def test_a_pair_that_opus_lacks_is_an_error(opus, tmp_path):
    assert "none of these domains in en and xx" in str(fetch(opus, tmp_path, "--tgt=xx"))
