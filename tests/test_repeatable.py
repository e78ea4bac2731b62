"""A request gets the same bits whatever the cache holds, and however its prompt is cut."""

import pytest
from pretrained import REPOSITORIES, pull
from remote_lab import request, turn
from runner import long_input, same_bits
from serving import CHAT, serve

SAMPLINGS = [{"temperature": 0}, {"temperature": 1.0, "seed": 7}]


@pytest.mark.parametrize("name", ["qwen4exp", "qwen4exp-odd", "qwen35moe", "llama", "mixtral", "qwen3"])
def test_the_cpu_gives_a_row_the_same_bits_in_any_step(cpu, models, name):
    model = models(name)
    tokens = long_input(model, 300)
    whole = cpu.logits(model, tokens)
    for options in (("--step", 1), ("--step", 7), ("--prefill", 3), ("--prefill", 73, "--threads", 1)):
        assert same_bits(cpu.logits(model, tokens, *options), whole), options


@pytest.mark.parametrize(("name", "length"), [("qwen4exp", 70), ("qwen35moe", 70), ("mixtral", 70), ("narrow", 2100)])
def test_a_gpu_gives_a_prompt_the_same_bits_in_any_chunks(gpu, models, name, length):
    model = models(name)
    tokens = long_input(model, length)
    whole = gpu.logits(model, tokens)
    for chunk in (3, 37) if length < 100 else (1000,):
        assert same_bits(gpu.logits(model, tokens, "--prefill", chunk), whole), chunk


def complete(server, prompt, **fields):
    reply = server.ask(request(prompt, 6, logprobs=3, **fields))
    return reply["choices"], reply["timings"]["cache_n"]


@pytest.mark.parametrize("name", ["qwen35moe", "granitemoe"])
@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
def test_a_next_turn_is_that_of_a_fresh_server(strata, device, models, name):
    model = models(name)
    first = turn(model, 1, 60) + turn(model, 0, 3)
    second = first + device.greedy(model, first, 6, "--ignore-eos") + turn(model, 2, 9) + turn(model, 0, 3)
    with serve(strata, model, "--ctx=256", device=device) as server:
        complete(server, first)
        (resumed, cached), (repeated, cached_again) = complete(server, second), complete(server, second)
        assert resumed == repeated == complete(server, second, cache_prompt=False)[0]
    assert cached >= (len(first) + 5 if device.name == "cpu" else len(first) - 24)
    assert cached_again >= len(second) - 24


def test_a_gpu_without_room_for_checkpoints_goes_on_from_its_sequence(strata, gpu, models):
    model = models("qwen35moe")
    first = turn(model, 1, 60) + turn(model, 0, 3)
    second = first + gpu.greedy(model, first, 6, "--ignore-eos") + turn(model, 2, 9)
    with serve(strata, model, "--ctx=256", "--cache-ram=0", device=gpu) as server:
        complete(server, first)
        assert complete(server, second)[1] == len(first) + 5


def check_chat(server, sampling):
    messages = []
    for question in ("Write a short story about a lighthouse keeper.", "Go on, and add a storm."):
        messages.append({"role": "user", "content": question})
        body = {"messages": messages, "max_tokens": 32, "logprobs": True, "top_logprobs": 3} | sampling
        replies = [server.ask(body | {"cache_prompt": cached}, path=CHAT) for cached in (True, True, False, True)]
        assert [reply["choices"] for reply in replies] == 4 * [replies[0]["choices"]]
        assert [reply["timings"]["prompt_n"] == 1 for reply in replies] == [False, True, False, True]
        messages.append({"role": "assistant", "content": replies[0]["choices"][0]["message"]["content"]})


@pytest.mark.parametrize("repository", REPOSITORIES)
def test_a_real_model_repeats_itself(strata, repository):
    for sampling in SAMPLINGS:
        with serve(strata, pull(strata, repository), "--threads=1") as server:
            check_chat(server, sampling)
