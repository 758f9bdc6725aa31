"""The core on a GPU against the same on the CPU. These need no Ray, MLflow or FAISS."""

import pytest
import torch

from adaptmt.continual import loop
from adaptmt.continual.settings import ScdSettings, TrainSettings
from adaptmt.continual.teaching import Lesson
from adaptmt.continual.terms import Replay, Supervised
from adaptmt.decoding.search import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.knn import shard
from adaptmt.knn.datastore import Datastore, Retriever
from adaptmt.knn.mixing import Mixing
from adaptmt.knn.scorer import RetrievalScorer
from tiny_models import PAIRS, SOURCES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = torch.device("cpu"), torch.device("cuda")


def test_decoding_with_retrieval_agrees_with_the_cpu(family, load_model, tmp_path):
    outputs = []
    for number, device in enumerate(DEVICES):
        translator = Translator(load_model(family), "fp32", device)
        shard.write(tmp_path / str(number), translator, PAIRS)
        store = Datastore.over([tmp_path / str(number)], translator.model, tmp_path)
        stores = [(Retriever(store, device), Mixing(4, 1.0, 0.5))]
        scorer = RetrievalScorer(translator.log_probs, stores)
        outputs.append(translator.translate(SOURCES[:8], DecodeSettings(), scorer))
    assert outputs[0] == outputs[1]


def test_scd_in_mixed_precision_follows_the_cpus_losses(family, load_model, tmp_path):
    settings, totals = TrainSettings(steps=4, dropout=0.0), []
    for device in DEVICES:
        model = load_model(family)
        teacher, start = Translator(model, "auto", device), model.vocabulary.start
        lesson = Lesson.prepare(PAIRS[:20], teacher, teacher, "mean")
        terms = [
            Supervised(
                list(model.vocabulary.encode_pairs(PAIRS[20:]).values()), start, settings, 0
            ),
            Replay([lesson], teacher.network.head, start, settings, ScdSettings(), 0),
        ]
        history = loop.train(model.network.to(device), terms, settings, 0, tmp_path / "checkpoint")
        totals.append([row["total"] for row in history])
    assert totals[1] == pytest.approx(totals[0], rel=0.03)
