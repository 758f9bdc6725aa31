import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

import tiny_models
from adaptmt.decoding import incremental
from adaptmt.decoding.beams import best_continuations
from adaptmt.decoding.dense import DenseDecoder
from adaptmt.decoding.pruning import hopeless
from adaptmt.decoding.refilling import SharedSearch, shared_search, shares
from adaptmt.decoding.search import EXTRA_TOKENS, Request, Search, fetched
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example
from adaptmt.translation.copying import without_copying
from tiny_models import SOURCES, TARGET_TAG

LINES = [*SOURCES[:4], *SOURCES[40:44], "Salt."]
SHORT = DecodeSettings(max_length_ratio=1.5)  # a tiny model often runs to the limit


@pytest.fixture(scope="module")
def translator(load_model):
    return Translator(load_model("marian"), "fp32")


@pytest.mark.parametrize(
    "options",
    [
        replace(SHORT, beam=1),
        SHORT,
        replace(SHORT, beam=3, length_penalty=0.6),
        DecodeSettings(beam=2, length_penalty=2.0, max_length_ratio=0.2),
    ],
    ids=["greedy", "default", "short", "cut-off"],
)
def test_search_agrees_with_generate(family, options, load_model, model_folder):
    options, ours = replace(options, precision="fp32"), Translator(load_model(family), "fp32")
    lines = LINES if options.beam == DecodeSettings.beam else LINES[::2]  # `generate` is slow
    sources = ours.tokenizer.encode_sources(lines)
    oracle, tokenizer = tiny_models.load(model_folder(family))
    tag = [tokenizer.convert_tokens_to_ids(TARGET_TAG[family])] if family in TARGET_TAG else []
    for line, source, found in zip(lines, sources, ours.search(sources, options), strict=True):
        limit = int(options.max_length_ratio * len(source)) + EXTRA_TOKENS
        expected = oracle.generate(
            **tiny_models.source_inputs(family, tokenizer, [line]),
            num_beams=options.beam,
            length_penalty=options.length_penalty,
            early_stopping=False,
            max_new_tokens=limit + len(tag),
            forced_bos_token_id=tag[0] if tag else None,
            return_dict_in_generate=True,
            output_scores=True,
        )
        assert tag + found.tokens == expected.sequences[0, 1:].tolist()
        if options.beam > 1:
            assert found.score == pytest.approx(float(expected.sequences_scores), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "static_slots"),
    [(replace(SHORT, prune=0), 0), (DecodeSettings(beam=3, prune=0.5), 2000)],
    ids=["growing", "static-at-the-end"],
)
def test_a_gpus_decoder_finds_what_a_cpus_does(
    family, options, static_slots, load_model, monkeypatch
):
    translator = Translator(load_model(family), "fp32")
    sources = translator.tokenizer.encode_sources(LINES)
    sparse = translator.search(sources, options)
    monkeypatch.setitem(incremental.DECODERS, "cpu", DenseDecoder)
    monkeypatch.setattr("adaptmt.decoding.dense.MAX_STATIC_SLOTS", static_slots)
    dense = translator.search(sources, options)
    assert [each.tokens for each in dense] == [each.tokens for each in sparse]
    assert [each.score for each in dense] == pytest.approx([x.score for x in sparse], abs=1e-4)


def test_a_static_step_can_be_recorded_once_and_replayed(family, load_model, monkeypatch):
    """As a CUDA graph does. Tracing also refuses a step that reads a tensor's value on the host."""

    class Replaying(DenseDecoder):
        recorded = None

        def _run(self):
            if self.recorded:
                return self.recorded()
            results = []
            self.recorded = make_fx(lambda: results.append(DenseDecoder._run(self)) or results[0])()
            return results[0]

    translator, options = Translator(load_model(family), "fp32"), replace(SHORT, beam=2)
    expected = translator.translate(LINES[-3:], options)
    monkeypatch.setitem(incremental.DECODERS, "cpu", Replaying)
    monkeypatch.setattr("adaptmt.decoding.dense.MAX_STATIC_SLOTS", 10**6)
    assert translator.translate(LINES[-3:], options) == expected


@pytest.mark.parametrize("sample", [False, True])
def test_batched_equals_unbatched(family, sample, load_model):
    translator = Translator(load_model(family), "fp32")
    sources, options = translator.tokenizer.encode_sources(LINES), replace(SHORT, sample=sample)
    batched = [each.tokens for each in translator.search(sources, options)]
    assert batched == [translator.search([source], options)[0].tokens for source in sources]
    assert len(set(map(len, batched))) > 1, "no sentence was dropped before the others"


def test_sentences_that_join_a_running_search_get_what_they_get_alone(
    family, load_model, monkeypatch
):
    """Their settings and scorers differ, and the caches are small enough to be rebuilt often."""
    monkeypatch.setattr("adaptmt.decoding.sparse.SPARE_SLOTS", 1)
    translator = Translator(load_model(family), "fp32")
    tokenizer, short = translator.tokenizer, DecodeSettings(max_length_ratio=0.6)
    options = cycle([short, replace(short, prune=0, length_penalty=2), DecodeSettings(prune=0.5)])
    scorers = cycle([translator.scorer, without_copying(translator)])
    waiting = [
        Request(x, next(scorers), next(options)) for x in tokenizer.encode_sources(LINES[2:])
    ]
    alone = {x: translator.search([x.source], x.settings, x.scorer)[0] for x in waiting}
    search, ended = Search(translator.model, translator.network, short), []
    with torch.inference_mode():
        while waiting or search.requests:
            if waiting:
                search.add([waiting.pop()])
            ended += filter(None, (search.step() for _ in range(3) if search.requests))
    for request, found in fetched(ended, translator.model).items():
        assert found.tokens == alone[request].tokens
        assert found.score == pytest.approx(alone.pop(request).score, abs=1e-4)
    assert not alone


@pytest.mark.parametrize("name", ["marian", "qwen3"])
def test_threads_share_steps_and_a_scorer_that_fails_fails_its_own_thread(name, load_model):
    def broken(_):
        raise KeyError

    def counting(sources):
        sizes.append(len(sources))
        return translator.scorer(sources)

    def translate(line):
        with shared_search.set(shared):
            return translator.translate([line], options, counting if line in LINES else broken)[0]

    translator, options, sizes = Translator(load_model(name), "fp32"), DecodeSettings(), []
    shared = SharedSearch(translator.model, translator.network, options, 256, 1)
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(translate, LINES)) == translator.translate(LINES, options)
        assert 1 < max(sizes) <= 4
        *sound, failing = (pool.submit(translate, each) for each in [*LINES[:2], "Other."])
        assert [each.result() for each in sound] == translator.translate(LINES[:2], options)
        assert isinstance(failing.exception(), KeyError)


@given(st.lists(st.integers(1, 200), max_size=80), st.integers(1, 2000), st.integers(1, 8))
def test_shares_hold_each_sentence_once(lengths, room, cores):
    found = shares([[0] * each for each in lengths], room, cores)
    assert all(found) and sorted(x for each in found for x in each) == [*range(len(lengths))]


def test_only_automatic_precision_prunes_unasked(translator):
    def rows_computed(options):
        rows = []

        def score(queries):
            rows.append(len(queries.states))
            return translator.log_probs(queries.states)

        translator.translate(LINES, options, lambda _: score)
        return sum(rows)

    whole = rows_computed(DecodeSettings(prune=0))
    assert rows_computed(DecodeSettings(precision="fp32")) == whole
    assert rows_computed(DecodeSettings()) < whole
    assert rows_computed(DecodeSettings(precision="fp32", prune=0.1)) < whole


@pytest.mark.parametrize(
    ("second", "score", "finished", "expected"),
    [
        ([5, 6, 7, 8], -1.9, -math.inf, [False, False]),
        ([5, 6, 7, 8], -2.1, -math.inf, [False, True]),
        ([5, 6, 3, 4], -1.1, -math.inf, [False, False]),
        ([5, 6, 3, 4], -1.3, -math.inf, [False, True]),  # rejoined
        ([5, 6, 2, 3], -1.3, -math.inf, [False, True]),  # and lagging
        ([5, 3, 4, 6], -1.3, -math.inf, [False, True]),  # and leading
        ([5, 6, 7, 4], -1.3, -math.inf, [False, False]),  # one shared token is not enough
        ([5, 6, 7, 8], -1.9, 0.5, [False, True]),
        ([5, 6, 7, 8], -1.9, 1.5, [True, True]),
    ],
)
def test_which_beams_are_hopeless(second, score, finished, expected):
    scores, prefixes = torch.tensor([[-1.0, score]]), torch.tensor([[[1, 2, 3, 4], second]])
    assert hopeless(scores, prefixes, torch.tensor([[finished]]), torch.ones(1, 1)).tolist() == [
        expected
    ]


def test_a_beams_score_is_its_forced_score(translator):
    sources = translator.tokenizer.encode_sources(LINES[:4])
    for source, found in zip(sources, translator.search(sources, DecodeSettings()), strict=True):
        (states,) = translator.states([Example(source, found.tokens, translator.tokenizer.start)])
        log_probs = translator.log_probs(states)[range(len(states)), found.tokens]
        assert found.score == pytest.approx(float(log_probs.mean()), abs=1e-4)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_samples_follow_the_scorers_distribution(translator, temperature):
    eos, size = translator.tokenizer.eos, len(translator.tokenizer.pretrained)
    probs = torch.zeros(size).index_put((torch.tensor([eos, 5, 6]),), torch.tensor([0.5, 0.4, 0.1]))
    sources = [[a, b, eos] for a in range(2, 52) for b in range(2, 42)]
    options = DecodeSettings(sample=True, temperature=temperature)
    drawn = translator.search(
        sources, options, lambda _: lambda queries: probs.log().repeat(len(queries.states), 1)
    )
    counts = Counter(each.tokens[0] for each in drawn)
    expected = probs ** (1 / temperature) / (probs ** (1 / temperature)).sum()
    assert set(counts) == {eos, 5, 6}
    for token, count in counts.items():
        assert count / len(sources) == pytest.approx(float(expected[token]), abs=0.03)


def test_sampling_follows_the_seed(translator):
    options = DecodeSettings(sample=True)
    first, again, other = (translator.translate(LINES, options, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("precision", ["bf16", "auto"])
def test_reduced_precision_stays_close_to_fp32(family, precision, load_model):
    model = load_model(family)
    exact, reduced = Translator(model, "fp32"), Translator(model, precision)
    sources = model.tokenizer.encode_sources(LINES)
    scores = [[h.score for h in t.search(sources, SHORT)] for t in (exact, reduced)]
    assert scores[0] != scores[1] or reduced.network.head.output.weight.dtype == torch.float32
    assert torch.tensor(scores).diff(dim=0).abs().median() < 0.05


@given(st.integers(0, 1000), st.integers(8, 700), st.integers(1, 4))
def test_the_block_search_equals_a_full_topk(seed, size, beams):
    generator = torch.Generator().manual_seed(seed)
    log_probs = torch.randn(3, beams, size, generator=generator)
    scores = torch.randn(3, beams, generator=generator)
    scores[:, 1:].masked_fill_(scores[:, 1:] < 0, -torch.inf)
    alive = scores.flatten().isfinite().nonzero()[:, 0]
    living = log_probs.flatten(0, 1)[alive]
    totals, parents, tokens = best_continuations(living, alive, scores, 2 * beams)
    expected = (log_probs + scores[..., None]).flatten(1).topk(2 * beams)
    assert torch.equal(totals, expected.values)
    assert torch.equal(parents * size + tokens, expected.indices)


@settings(max_examples=15)
@given(lines=st.lists(st.text(max_size=30), max_size=5))
def test_any_lines_give_as_many_lines(translator, lines):
    outputs = translator.translate(lines, DecodeSettings(beam=2))
    assert len(outputs) == len(lines)
    for line, output in zip(lines, outputs, strict=True):
        assert len(output.splitlines()) <= 1
        assert line.strip() or not output


def test_a_line_too_long_for_the_model_is_translated_in_pieces(translator):
    options, half = DecodeSettings(), " ".join(SOURCES[:3])
    whole, piece = translator.translate([" ".join([half] * 8), half], options)
    assert whole == " ".join([piece] * 8)
    assert translator.translate(["x" * 2000], replace(options, beam=1))[0]
