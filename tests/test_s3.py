"""Outputs, data and models in S3, against the same jobs in a folder."""

import os
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyarrow import fs

import adaptmt
import in_process
import outputs
from adaptmt.errors import AdaptmtError
from adaptmt.storage import node_cache
from adaptmt.storage.files import remove
from adaptmt.storage.location import locate
from adaptmt.storage.node_cache import WORKERS, cache
from adaptmt.storage.s3 import PIECE_BYTES, S3Location
from shell import ROOT, command
from small_sample import SAMPLE


@pytest.fixture
def downloads(monkeypatch):
    """The keys of the objects that are fetched."""
    keys, get = Counter(), S3Location._get

    def count(location, *arguments):
        keys[location.path.as_posix().partition("/")[2]] += 1
        get(location, *arguments)

    monkeypatch.setattr(S3Location, "_get", count)
    return keys


def put(s3, bucket, key, content):
    s3.put_object(Bucket=bucket[5:], Key=key, Body=content)


@pytest.mark.parametrize("methods", ["scd,ewc,lfr", "iter-knn,uda-knn"])
def test_each_worker_is_sent_all_that_its_task_reads(
    methods, bucket, model_folder, tmp_path, monkeypatch
):
    def on_a_new_node(_, leased):
        remove(cache() / WORKERS)
        leased.run()

    model = model_folder("flan-t5")
    monkeypatch.setattr(in_process.Executor, "run_task", on_a_new_node)
    job = [f"model={model}", f"methods=[{methods}]", f"general={SAMPLE}/tenancy", "knn.rounds=1"]
    job += ["domains=[recipes]" if "knn" in methods else "domains=[recipes,football]"]
    job += ["uda.steps=2", "lfr.steps=2", "eval.stages=last"]
    remote = in_process.run(*job, f"output={bucket}/run").output
    assert not [each for each in remote.rglob("*") if each.suffix in (".safetensors", ".pt")]
    remove(cache())
    local = in_process.run(*job, f"output={tmp_path}/local").output
    assert outputs.differences(locate(f"{bucket}/run").fetch(), local) == 0


@pytest.mark.slow
def test_a_run_is_continued_and_used_from_another_machine(
    bucket, s3, without_ray, model_folder, tmp_path, downloads
):
    for file in model_folder("marian").glob("*.*"):
        s3.upload_file(str(file), bucket[5:], f"model/{file.name}")
    for file in SAMPLE.glob("*/*"):
        s3.upload_file(str(file), bucket[5:], f"data/{file.parent.name}/{file.name}")
    job = ["run", ROOT / "jobs/scd_plus.yaml", *in_process.QUICK, f"model={bucket}/model"]
    job += [f"data={bucket}/data", "methods=[base,scd-plus,parallel-knn]"]
    first = [*job, "domains=[recipes]", f"output={bucket}/first"]
    assert f"{bucket}/first/results.jsonl" in command(*first)
    assert not [key for key in downloads if "football" in key]
    # Once for the driver, which names a model by its bytes, and once for the node.
    assert downloads["model/model.safetensors"] == 2
    assert not [key for key in downloads if key.startswith("first") and "model.safe" in key]

    remove(cache())
    stored = s3.list_objects_v2(Bucket=bucket[5:], Prefix="first/steps/stage")["Contents"]
    command(*first)
    assert s3.list_objects_v2(Bucket=bucket[5:], Prefix="first/steps/stage")["Contents"] == stored
    second = ["domains=[football]", f"output={bucket}/second", f"continues={bucket}/first"]
    command(*job, *second, "methods=[scd-plus]")

    for run, method in (("first", "base"), ("first", "parallel-knn"), ("second", "scd-plus")):
        remove(cache())
        rows = adaptmt.read_results(f"{bucket}/{run}").scores
        row = [each for each in rows if each["method"] == method][-1]
        sources, expected = (
            locate(f"{bucket}/{run}/{row[name]}").fetch().read_text("utf-8").splitlines()
            for name in ("sources", "hypotheses")
        )
        assert adaptmt.load(f"{bucket}/{run}", method=method).translate(sources) == expected
    remove(cache())
    command("report", f"{bucket}/second")
    assert s3.head_object(Bucket=bucket[5:], Key="second/report.html")["ContentLength"]
    assert str(cache()) not in locate(f"{bucket}/first/results.jsonl").fetch().read_text()


def test_a_key_that_leads_out_of_the_cache_is_passed_over(monkeypatch):
    """AWS allows such a key, and MinIO does not."""
    listing = [fs.FileInfo(f"lab/law/{x}", fs.FileType.File, size=1) for x in ("a", "../../b")]
    stand_in = SimpleNamespace(get_file_info=lambda _: listing)
    monkeypatch.setattr(S3Location, "_filesystem", lambda _: stand_in)
    assert locate("s3://lab/law").sizes() == {Path("lab/law/a"): 1}


def test_data_follows_the_bucket_at_once(bucket, s3):
    def pairs(name):
        return list(adaptmt.read_pairs(f"{bucket}/{name}", "en", "de"))

    put(s3, bucket, "law/", b"")
    put(s3, bucket, "law/old.tsv", b"old\talt\n")
    put(s3, bucket, "law/new.tsv", b"one\teins\n")
    assert sorted(pairs("law")) == [("old", "alt"), ("one", "eins")]
    s3.delete_object(Bucket=bucket[5:], Key="law/old.tsv")
    put(s3, bucket, "law/new.tsv", b"two\tzwei\n")  # as long as before
    assert pairs("law") == pairs("law/new.tsv") == [("two", "zwei")]
    put(s3, bucket, "it.en", b"file\n")
    put(s3, bucket, "it.de", b"Datei\n")
    assert pairs("it.en") == [("file", "Datei")]


def test_a_file_of_several_pieces_arrives_whole_and_as_it_is(bucket):
    file, content = locate(f"{bucket}/a b/text.gz"), os.urandom(PIECE_BYTES + 5)
    file.local.parent.mkdir(parents=True)
    file.local.write_bytes(content)
    file.upload()
    remove(cache())
    assert file.fetch().read_bytes() == content
    file.remove()
    assert locate(bucket).sizes() == {}


def test_a_node_evicts_the_oldest_that_is_not_in_use(bucket, s3, downloads, monkeypatch):
    monkeypatch.setenv("ADAPTMT_CACHE_GB", "2.5e-3")
    folders = {name: cache() / WORKERS / bucket[5:] / name for name in "abcd"}
    for name in folders:
        put(s3, bucket, f"{name}/weights", bytes(1_000_000))

    @contextmanager
    def using(name):
        with node_cache.for_a_task():
            yield locate(f"{bucket}/{name}").fetch()

    with using("a"):
        for name in "bcbd":
            with using(name):
                assert (folders[name] / "weights").exists()
    assert [name for name, folder in folders.items() if folder.exists()] == ["a", "d"]
    assert downloads == {"a/weights": 1, "b/weights": 2, "c/weights": 1, "d/weights": 1}


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("s3://no-such-bucket/run", "s3://no-such-bucket/run.*(NoSuchBucket|NO_SUCH_BUCKET)"),
        ("s3://me:hunter2@lab/run", "leave credentials to"),
        ("s3://me:hun/ter2@lab/run", "leave credentials to"),
        ("s3://lab/run?secret_key=hunter2", "leave credentials to"),
        ("gs://lab/run", "gs:// is not supported"),
    ],
)
def test_a_bad_uri_is_refused_and_shows_no_secret(
    output, message, bucket, model_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AdaptmtError, match=message) as caught:
        command("run", ROOT / "jobs/scd.yaml", f"model={model_folder('t5')}", f"output={output}")
    assert "ter2" not in str(caught.value) and set(os.listdir()) <= {"cache"}  # noqa: PTH208


def test_a_command_that_writes_only_to_a_disk_refuses_a_uri(tmp_path):
    with pytest.raises(AdaptmtError, match="s3://lab/store: this command needs a path on a disk"):
        command("datastore", "copy", tmp_path, "--out", "s3://lab/store")
    assert str(locate("s3://lab/a b/")) == "s3://lab/a b"
