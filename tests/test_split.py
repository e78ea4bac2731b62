"""A model's layers over several devices. Drafts, the prefix cache and the CPU share have their own cases."""

import re
from dataclasses import replace

import pytest
from runner import id_text, long_input, relative_errors, same_bits
from serving import serve

SPLITS = [
    ("qwen4exp", (1,)),  # at the n-gram layer
    ("qwen4exp-odd", (1, 2, 3)),
    ("qwen35moe", (1,)),
    ("qwen3moe", (2, 3, 6)),
    ("granitemoe", (1,)),  # it scales the embedding and the logits, and ties the head
    ("llama", (1,)),
]


def worst_error(got, want):
    return relative_errors(got, want).max()


@pytest.fixture
def emulated(emulated_gpu):
    return replace(emulated_gpu, name="auto", env=emulated_gpu.env | {"CUDA_EMU_DEVICES": "2"})


@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize(("name", "layers"), SPLITS)
def test_a_split_changes_no_bit(device, models, name, layers):
    """Two chunks and a decode step."""
    model = models(name)
    tokens = model.tokens[:39]
    assert same_bits(
        device.split(*layers).logits(model, tokens, "--step", 18), device.logits(model, tokens, "--step", 18)
    )


@pytest.mark.parametrize("store", [(), ("--mmap-experts",)], ids=["copied", "mapped"])
def test_stages_on_one_card_change_no_bit(gpu, models, store):
    model = models("qwen3moe")
    tokens, twice = model.tokens[:27], replace(gpu, name="cuda:0,cuda:0", layer_split="3")
    options = ("--step", 12, "--expert-cache", 7, *store)
    assert "page-locked" not in twice("run", model, "--tokens=-", "-n", 1, *options[2:], stdin="1 2").stderr
    assert same_bits(twice.logits(model, tokens, *options), gpu.logits(model, tokens, "--step", 12))


@pytest.mark.parametrize("devices", ["cuda:0,cpu,cuda:0", "cpu,cuda:0,cpu"])
def test_cards_and_the_cpu_mix(gpu, models, devices):
    model, mixed = models("qwen4exp-odd"), replace(gpu, name=devices, layer_split="1,3")
    assert worst_error(mixed.logits(model, model.tokens, "--exact", "--step", 20), model.logits) <= 1e-4
    assert mixed.greedy(model, model.tokens, 4, "--exact", "--prefill", 12, "--ignore-eos") == model.greedy[:4]


def test_sublayers_keep_their_numbers(cpu, models, tmp_path):
    model = models("qwen4exp-odd")
    for name, device in (("whole", cpu), ("split", cpu.split(1, 3))):
        device.logits(model, model.tokens[:20], "--sublayers", tmp_path / name)
    assert (tmp_path / "split").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("ceilings", ["256", "0,512", "512,256,0,256", ",,256"])
@pytest.mark.parametrize("draft", [(), ("--draft",)], ids=["trunk", "draft"])
def test_uneven_ceilings_agree(cpu, models, ceilings, draft):
    """The first chunk leaves a capped stage a last piece that is only a decode step."""
    model = models("qwen4exp-odd")
    tokens, options = long_input(model, 1100), ("--exact", "--prefill", 772, *draft)
    got = cpu.split(1, 2, 3).logits(model, tokens, *options, env={"STRATA_PREFILL_MAX": ceilings})
    assert worst_error(got, cpu.logits(model, tokens, *options)) <= 1e-4


@pytest.mark.parametrize("ceilings", ["256,0", "0,256"])
def test_uneven_ceilings_agree_on_gpus(gpu_split, cpu, models, ceilings):
    model = models("narrow")
    tokens = long_input(model, 700)
    got = gpu_split.logits(model, tokens, "--exact", "--prefill", 600, "--prefill-max", ceilings, "--expert-cache", 6)
    assert worst_error(got, cpu.logits(model, tokens, "--exact")) <= 1e-4


def test_a_later_stage_gathers_the_pieces_and_streams_once(gpu_split, models):
    model = models("narrow")
    options = ("--tokens=-", "-n", 1, "--prefill", 1024, "--expert-cache", 6, "--prefill-cpu-share", "off")
    logs = [
        gpu_split("run", model, *options, "--prefill-max", ceilings, stdin=id_text(long_input(model, 1024))).stderr
        for ceilings in ("0,0", "256,0")
    ]
    assert [re.search(r"(\d+) chunks streamed", log)[1] for log in logs] == ["2", "1"]


@pytest.mark.parametrize("variable", ["STRATA_PREFILL_MAX", "STRATA_GLM_PREFILL_MAX"])
def test_the_start_tells_of_each_ceiling(strata, emulated, models, capfd, variable):
    split = emulated.split(2, 4, 6, env={variable: "1024,256,0,2048"})
    with serve(strata, models("qwen3moe"), "--prefill", 1024, "--ctx", 2048, device=split):
        pass
    assert [line for line in capfd.readouterr().err.splitlines() if "a step" in line] == [
        "strata serve: prompt chunk: CUDA0 reads 1024 tokens a step (STRATA_PREFILL_MAX 1024)",
        "strata serve: prompt chunk: CUDA1 reads 256 tokens a step (STRATA_PREFILL_MAX 256)"
        ", inside a larger chain chunk",
        "strata serve: prompt chunk: CUDA3 reads 1024 tokens a step (STRATA_PREFILL_MAX 2048)",
    ]


def test_a_ceiling_prices_only_its_own_stage(gpu_split, models):
    def buffers(*options):
        return re.findall(r"prompt buffers +(\S+ \S+)", gpu_split("plan", models("narrow"), *options).stdout)

    small, large = buffers("--prefill", 256), buffers("--prefill", 1024)
    assert small != large == buffers("--prefill", 1024, "--prefill-max", "0,4096")
    assert buffers("--prefill", 1024, "--prefill-max", 256) == [small[0], large[1]]


def test_a_poor_stage_takes_smaller_steps_alone(emulated, models):
    options = ("--vram", "1G,7M", "--ctx", 2048)
    plan = emulated.split(4)("plan", models("qwen3moe"), *options).stdout
    chain, poor = re.search(r"Chunk +(\d+) .*\n +stage 1 .* on CUDA1 reads it (\d+) tokens a step", plan).groups()
    assert int(poor) < int(chain)
    warning = emulated.split(4)("plan", models("qwen3moe"), *options, "--prefill", 2048).stderr
    assert re.search(r"stage 1 .* on CUDA1 cannot fund --prefill 2048 from its \d+ expert slots", warning)


def test_auto_uses_one_card_that_holds_everything(emulated, models):
    result = emulated("plan", models("qwen3moe"))
    assert "CUDA1" not in result.stdout
    assert re.search("CUDA1 .* is left out", result.stderr)


def test_auto_divides_by_what_each_card_holds(emulated, models):
    def first_of_second(caps):
        plan = emulated("plan", models("qwen3moe"), "--ctx", 64, "--vram", caps).stdout
        return int(re.search(r"CUDA1 .*, stage 1 \(layers? (\d+)", plan)[1])

    assert first_of_second("2400K,3300K") < first_of_second("3300K,2400K")


def test_stages_on_one_card_stay_within_it(emulated, models):
    """The driver refuses anything beyond the card's size."""
    model, twice = models("qwen3moe"), replace(emulated, name="cuda:0,cuda:0", layer_split="2")
    options = ("--tokens=-", "-n", 3, "--temp=0", "--print-ids", "--ctx", 64, "--prefill", 32)
    small = twice("run", model, *options, stdin=id_text(model.tokens[:40]), env={"CUDA_EMU_VRAM": "5500000"})
    assert "are cached in VRAM" in small.stderr
    assert small.stdout == twice("run", model, *options, stdin=id_text(model.tokens[:40])).stdout


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--layer-split", "4,2"), "must be rising, but 2 follows 4"),
        (("--layer-split", "3,3"), "must be rising"),
        (("--layer-split", "0"), "--layer-split must be a whole number from 1"),
        (("--layer-split", "2,"), "--layer-split must be a whole number"),
        (("--layer-split", "7"), "--layer-split 7 lies outside the layers: they run from 0 to 6"),
        (("--layer-split", "2,4", "--devices", "cpu,cpu"), "makes 3 stages, but --devices names 2"),
        (("--devices", "cpu,gpu"), "must be cpu, cuda or cuda:N, not 'gpu'"),
        (("--layer-split", "2", "--vram", "1G,1G,1G"), "--vram has 3 entries, but there are 2 stages"),
        (("--layer-split", "2", "--prefill-max", "256,256,256"), "has 3 entries, but there are 2 stages"),
        (("--prefill-max", ",".join(["256"] * 17)), "at most 16 stages"),
        (("--prefill-max", "300"), "multiples of 256"),
    ],
)
def test_a_wrong_split_is_refused(strata, models, options, reason):
    assert reason in strata("plan", "-m", models("qwen3moe").path, *options, status=2).stderr


@pytest.mark.parametrize("variable", ["STRATA_PREFILL_MAX", "STRATA_GLM_PREFILL_MAX"])
@pytest.mark.parametrize("value", ["4x", "-256", "256;256", "100", "1e3"])
def test_a_malformed_ceiling_names_its_variable(strata, variable, value):
    assert f"{variable} must" in strata("plan", "-m", "x.gguf", env={variable: value}, status=2).stderr
