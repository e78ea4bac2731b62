"""Sliding windows, short convolutions and a loop keep state of their own kinds, which every feature must carry."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType
from remote_lab import request, turn
from runner import long_input, same_bits
from serving import serve
from test_drafts import walk
from test_memory import size_after
from test_tiers import plan_row
from variants import Variant

LOOPED = "inkling2_loop"  # its layers 2 and 3 run three times
NAMES = ["gpt-oss", "gemma4", LOOPED]
ODD = ["gemma4-dense", "inkling2"]
BEYOND_THE_RING = 300  # tokens; a ring has two pages of 128


def cases(*quick, names=NAMES, devices=("cpu", "gpu")):
    """Each model on each device; all but the quick ones need --full."""
    found = [
        pytest.param(device, name, marks=() if (device, name) in quick else pytest.mark.full)
        for device in devices
        for name in names
    ]
    return pytest.mark.parametrize(("device", "name"), found, indirect=["device"])


def on_cpu(names=NAMES):
    return [("cpu", name) for name in names]


@cases(*on_cpu(NAMES + ODD), names=NAMES + ODD)
def test_a_prompt_has_the_same_bits_in_any_chunks(device, models, name):
    model = models(name)
    tokens = long_input(model, BEYOND_THE_RING)
    whole = device.logits(model, tokens)
    for options in (("--prefill", 37), ("--prefill", 150), *((("--step", 7),) if device.name == "cpu" else ())):
        assert same_bits(device.logits(model, tokens, *options), whole), options


@cases(*on_cpu(), ("gpu", "gpt-oss"))
def test_where_experts_lie_changes_no_bit(device, models, name):
    """A chunk and decode steps, and then a passage."""
    model = models(name)
    tokens, experts = long_input(model, 23), plan_row(device("plan", model, "--expert-cache", 0).stdout, "experts")
    for steps, slots, part in ((("--step", 19), 5, 0.5), (("--prefill", 12), 0, 0)):
        tiers = ("--expert-cache", slots, "--expert-ram", int(part * experts))
        assert same_bits(device.logits(model, tokens, *steps, *tiers), device.logits(model, tokens, *steps))


@cases(*on_cpu(ODD), ("cpu", LOOPED), names=NAMES + ODD)
@pytest.mark.parametrize("kv", ["f16", pytest.param("q8_0", marks=pytest.mark.full)])
def test_rejected_drafts_and_other_requests_leave_no_trace(device, models, name, kv):
    walk(device, models(name), 3, *(("--kv", kv) if name in NAMES else ()))


@cases(*on_cpu(ODD), names=NAMES + ODD)
def test_a_resumed_conversation_has_the_bits_of_a_fresh_one(device, models, tmp_path, name):
    options = ("--threads=1", "--ctx=512", "--batch=2", "--prefill=70", "--cache-dir", tmp_path)
    requests = 14 if device.emulated else 40
    counts = json.loads(device.program("conversation_walk", models(name), 5, requests, 2, options=options).stdout)
    assert counts["worst"] == 0 < min(counts["compared"], counts["restored"], counts["recalled"])


@cases(*on_cpu(), ("gpu", LOOPED))
def test_a_split_changes_no_bit(device, models, name):
    model, split = models(name), device.split(*((1, 2, 4) if name == LOOPED else (1,)))
    tokens = model.tokens[:27]
    assert same_bits(split.logits(model, tokens, "--step", 12), device.logits(model, tokens, "--step", 12))


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.full) for name in NAMES[:2]] + [LOOPED])
@pytest.mark.threaded
def test_a_remote_stage_changes_no_bit(lab, cpu, models, name):
    model, place = models(name), (lab.free_address(), "2,4" if name == LOOPED else "1,2")
    stage = lab.stage(cpu, model, *place)
    opening = turn(model, 1, BEYOND_THE_RING)
    prompts = [opening + turn(model, seed, 20) for seed in (2, 3, 4)]

    def replies(device):
        with serve(cpu.strata, model, "--ctx=512", "--threads=1", device=device) as server:
            found = [server.ask(request(prompt, 6, logprobs=2)) for prompt in prompts]
        assert found[-1]["timings"]["cache_n"] >= len(opening)
        return [reply["choices"] for reply in found]

    assert replies(lab.coordinator(cpu, place)) == replies(cpu)
    stage.stop_cleanly()


def test_a_split_does_not_cut_the_loop(cpu, emulated_gpu, models):
    assert "layers 2 to 3 are a loop" in cpu.split(3)("plan", models(LOOPED), status=2).stderr
    cards = replace(emulated_gpu, name="auto", env=emulated_gpu.env | {"CUDA_EMU_DEVICES": "3"})
    plans = (cards("plan", models(LOOPED), "--ctx=64", f"--vram={cap}K", status=None) for cap in range(3000, 7000, 500))
    starts = set(re.findall(r"stage [12] \(layers? (\d)", "".join(plan.stdout + plan.stderr for plan in plans)))
    assert starts and "3" not in starts


def test_the_loops_experts_are_held_once(gpu, models, tmp_path):
    longer = Variant(models(LOOPED))
    longer.set({".loop.count": 9})
    plans = [gpu("plan", model, "--ctx", 64).stdout for model in (models(LOOPED), longer.write(tmp_path / "x.gguf"))]
    assert plan_row(plans[0], "expert cache") == plan_row(plans[1], "expert cache") > 0


def test_the_looped_model_has_what_the_downloads_have(models):
    """So its comparison with transformers covers scaled NVFP4 experts in every lap, and rows that no token has."""
    variant = Variant(models(LOOPED))
    experts = [variant.tensors[f"blk.{layer}.ffn_gate_up_exps.weight"] for layer in (2, 3)]
    assert GGMLQuantizationType.NVFP4 in [tensor.type_id for tensor in experts]
    assert all(tensor.name.replace(".weight", ".scale") in variant.tensors for tensor in experts)
    rows = {variant.tensors[name].shape[0] for name in ("token_embd.weight", "output.weight")}
    assert min(rows) > len(variant.get("tokenizer.ggml.tokens"))


@cases(("cpu", LOOPED), ("cpu", f"golden/{LOOPED}"), names=[LOOPED, f"golden/{LOOPED}"])
def test_a_file_that_counts_visits_is_the_same_model(device, models, tmp_path, name):
    model = models(name)
    variant = Variant(model).count_visits()
    unsloths, tokens = variant.write(tmp_path / "model.gguf"), model.tokens[:27]
    split = device.split(*(int(variant.get(key)) for key in (".loop.core_start", ".loop.core_end")))
    expected = device.logits(model, tokens, "--step", 12)
    assert all(same_bits(each.logits(unsloths, tokens, "--step", 12), expected) for each in (device, split))
    plans = [device("plan", each, "--ctx", 64).stdout for each in (model, unsloths)]
    assert len({plan_row(plan, "experts" if device.name == "cpu" else "expert cache") for plan in plans}) == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda variant: variant.set({".loop.core_start": None}), "num_loops is 3"),
        (lambda variant: variant.set({".num_loops": 4}), "num_loops is 4"),
        (lambda variant: variant.set({".num_loops": None}), "num_loops is missing"),
        (lambda variant: variant.set({".attention.sliding_window_pattern": np.arange(9) < 4}), "every lap of layer 2"),
        (lambda variant: variant.tensors.pop("loop_kv_res_query.weight"), "tensor loop_kv_res_query.weight"),
        (lambda variant: variant.add("blk.6.attn_norm.weight", [1]), "tensor blk.6.attn_norm.weight"),
    ],
)
def test_visits_that_do_not_add_up_are_refused(cpu, models, tmp_path, change, named):
    variant = Variant(models(LOOPED)).count_visits()
    change(variant)
    assert named in cpu("plan", variant.write(tmp_path / "model.gguf"), status=1).stderr


@pytest.mark.parametrize("name", ["gpt-oss", "gemma4"])
def test_only_layers_without_a_window_grow_with_the_context(cpu, models, name):
    """Each model has one such layer, with one KV head."""
    width = {"gpt-oss": 64, "gemma4": 512}[name]
    short, long = (size_after("f16,", cpu("plan", models(name), "--ctx", ctx).stdout) for ctx in (1024, 4096))
    assert long - short == pytest.approx(3072 * 2 * width * 2, rel=0.1)
