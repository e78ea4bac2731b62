"""Pretrained models against transformers."""

from pathlib import Path

import pytest
import torch
import transformers
from pretrained import REPOSITORIES, pull

PAGE = Path(__file__).with_name("page.txt")
PERPLEXITY_TOLERANCE = 0.02
Q8_0_CACHE_TOLERANCE = 0.01


@pytest.fixture(scope="module", params=REPOSITORIES)
def model(request, strata):
    return pull(strata, request.param)


@pytest.fixture(scope="module")
def tokens(model, strata):
    return [int(word) for word in strata("tokenize", "-m", model.path, "--file", PAGE).stdout.split()]


def divergence(logits, original):
    """The mean Kullback-Leibler divergence of a token's distribution, in nats."""
    found, expected = logits.log_softmax(-1), original.log_softmax(-1)
    return torch.nn.functional.kl_div(found, expected, reduction="batchmean", log_target=True).item()


def perplexity(logits, tokens):
    return torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(tokens[1:])).exp().item()


def test_it_answers_sensibly(model, cpu):
    assert "Paris" in cpu("run", model, "-p", "What is the capital of France?", "--temp", 0, "-n", 24).stdout


@torch.no_grad()
def test_perplexity_is_that_of_transformers(model, tokens, cpu):
    # transformers reads the files that `strata pull` left in the cache.
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository, local_files_only=True)
    assert tokens == tokenizer.encode(PAGE.read_text())

    original = transformers.AutoModelForCausalLM.from_pretrained(
        model.repository, dtype=torch.float32, local_files_only=True
    )
    expected = perplexity(original(torch.tensor([tokens])).logits[0], tokens)
    found = perplexity(torch.from_numpy(cpu.logits(model, tokens)), tokens)
    print(f"perplexity over {len(tokens)} tokens: {found:.3f}; transformers: {expected:.3f}")
    assert found == pytest.approx(expected, rel=PERPLEXITY_TOLERANCE)


def test_a_q8_0_cache_costs_little_and_q4_0_more(model, tokens, cpu):
    logits = {kv: torch.from_numpy(cpu.logits(model, tokens, "--kv", kv)) for kv in ("f16", "q8_0", "q4_0")}
    perplexities = {kv: perplexity(values, tokens) for kv, values in logits.items()}
    divergences = {kv: divergence(values, logits["f16"]) for kv, values in logits.items()}
    print(f"over {len(tokens)} tokens: perplexity {perplexities}; divergence from f16 {divergences}")
    assert perplexities["q8_0"] == pytest.approx(perplexities["f16"], rel=Q8_0_CACHE_TOLERANCE)
    assert 0 < divergences["q8_0"] < divergences["q4_0"]
