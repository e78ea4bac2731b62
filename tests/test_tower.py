"""The vision tower against transformers, and pictures through the prefix cache, drafts, batches and stages."""

import base64
import functools
import io
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gguf_files
import numpy as np
import pytest
import shared_folder
from fixtures import vision
from fixtures.writer import write_file
from picture_drafts import draft_logits
from PIL import Image
from runner import id_text
from serving import CHAT
from test_models import FAST_MEDIAN_ERROR, TIER_FLAGS, assert_exact, assert_same_bits, errors, full_except, require_tier
from test_remote import bridged

MODEL = "qwen4exp-vision"  # with an indexer, an n-gram table and a draft layer
GOLDEN = ["golden/qwen4exp-vision", "golden/qwen35moe-vision"]
MODELS = [*vision.RECIPES, *GOLDEN]
STEPS = {"whole": (), "decode": ("--step", 7), "chunks": ("--step", 17)}
SERVING = ("--ctx=512", "--prefill=32", "--batch=2", "--threads=1")


@functools.cache
def load(name):
    return vision.SeeingModel.read(shared_folder.path(name)) if name in GOLDEN else vision.load(name)


def run(device, command, model, *options, **keywords):
    pictures = [word for picture in model.pictures for word in ("--image", picture)]
    return device(command, model, "--tokens=-", *pictures, *options, stdin=id_text(model.tokens), **keywords)


@pytest.fixture
def logits(tmp_path):
    def compute(device, model, *options):
        log = run(device, "logits", model, "--out", tmp_path / "logits.f32", *options).stderr
        assert encodings(log) == ["CUDA" if "cuda" in device.name else "CPU"] * len(model.pictures)
        return np.fromfile(tmp_path / "logits.f32", "<f4").reshape(len(model.logits) - ("--draft" in options), -1)

    return compute


def encodings(log):
    """The kind of device of each run of the tower."""
    return re.findall(r"picture: \d+ tokens .* on (CPU|CUDA)", log)


def on_both_devices(*quick_on_gpu):
    cases = [pytest.param("cpu", name) for name in MODELS]
    cases += [pytest.param("gpu", *case.values, marks=case.marks) for case in full_except(MODELS, *quick_on_gpu)]
    return pytest.mark.parametrize(("device", "name"), cases, indirect=["device"])


@on_both_devices(MODEL, "qwen35moe-vision")
@pytest.mark.parametrize("step", STEPS)
def test_exact_logits(logits, device, name, step):
    assert_exact(logits(device, load(name), "--exact", *STEPS[step]), load(name))


@on_both_devices(*vision.RECIPES)
def test_fast_logits(logits, device, name):
    assert np.median(errors(logits(device, load(name)), load(name))) <= FAST_MEDIAN_ERROR


@on_both_devices(MODEL)
def test_a_reply_with_drafts_is_the_greedy_one(device, name):
    model = load(name)
    options = ("--exact", "--temp=0", "--print-ids", "-n", len(model.greedy), "--prefill=20", "--spec=4")
    assert list(map(int, run(device, "run", model, *options).stdout.split())) == model.greedy


@pytest.mark.parametrize("tier", ["reference", *TIER_FLAGS])
def test_tiers_and_threads_change_no_bit(logits, cpu, tier):
    require_tier([tier])
    for model in map(load, vision.RECIPES):
        assert_same_bits(logits(cpu, model, "--cpu-tier", tier, "--threads=3"), logits(cpu, model, "--threads=1"))


@pytest.mark.parametrize("draft", [(), ("--draft",)], ids=["trunk", "draft layer"])
def test_chunks_and_stages_change_no_bit(logits, lab, cpu, draft):
    model, place = load(MODEL), (lab.free_address(), "0,2")
    want = logits(cpu, model, *draft)
    lab.stage(cpu, model, *place)
    assert_same_bits(logits(cpu, model, *draft, "--step=5"), want)
    assert_same_bits(logits(cpu, model, *draft, "--prefill=16"), want)
    for device in (cpu.split(1), bridged(cpu.split(1, 2), 0), lab.coordinator(cpu, place)):
        assert_same_bits(logits(device, model, *draft, "--step=18"), want)


def test_the_draft_layer_turns_with_the_trunk(logits, cpu):
    """Its logits come from transformers' attention layer, at the positions of the tokens whose states it takes."""
    model = load(MODEL)
    assert_exact(logits(cpu, model, "--draft", "--exact"), replace(model, logits=draft_logits(MODEL, model)))


def test_where_the_tower_finds_vram_changes_no_bit(logits, gpu):
    """It allocates for the while, or takes the room of a longer context, or evicts experts. The second picture comes
    between two steps of the prompt."""
    model, small = load(MODEL), ("--step=32", "--ctx=128")
    want = logits(gpu, model, *small, "--expert-cache=3")
    assert_same_bits(logits(gpu.split(2), model, "--step=32", "--ctx=4096"), want)
    unsteady = replace(gpu, env=gpu.env | {"CUDA_EMU_JITTER": "5"})
    assert_same_bits(logits(unsteady, model, *small, "--expert-cache=140"), want)


def test_a_tower_takes_no_vram_from_text(gpu):
    def memory(*options):
        return gpu("plan", load(MODEL), *options).stdout.split("\nCPU (")[0]

    assert str(load(MODEL).tower) in gpu("plan", load(MODEL)).stderr
    assert "expert cache" in memory() == memory("--mmproj=off")


def picture(seed, columns=7, rows=5):
    pixels, file = np.random.default_rng(seed).integers(0, 256, (32 * rows, 32 * columns, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()},
    }


def user(*parts):
    return {
        "role": "user",
        "content": [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts],
    }


def chat(server, *messages, **fields):
    """The reply with its logprobs, and how many tokens of the prompt were read."""
    body = {"messages": messages, "max_tokens": 6, "temperature": 0, "ignore_eos": True, "logprobs": True}
    reply = server.ask(body | fields, path=CHAT)
    return reply["choices"][0]["logprobs"], reply["timings"]["prompt_n"]


FIRST_TURN = (user("look", picture(1), "what is it?"),)
SECOND_TURN = (*FIRST_TURN, {"role": "assistant", "content": "noise"}, user("why?"))
SECOND_TURNS_OWN = len("noise") + len("why?") + 32  # at most: its text, its markers, and a GPU's way back to a tile


def test_two_pictures_of_one_size_share_no_state(lab, cpu):
    process = lab.start(cpu, load(MODEL), *SERVING)
    server, prompts = process.server(), [user("look", picture(seed), "what is it?") for seed in (1, 2)]
    prompts.append(user("look", picture(1, columns=5, rows=7), "what is it?"))
    cached = [chat(server, prompt) for prompt in prompts]
    fresh = [chat(server, prompt, cache_prompt=False)[0] for prompt in prompts]
    assert [reply for reply, _ in cached] == fresh and fresh[0] != fresh[1] != fresh[2]
    assert all(read > 35 for _, read in cached)
    assert len(encodings(process.log)) == 3
    assert chat(server, prompts[0], cache_salt="another user")[0] == fresh[0] and len(encodings(process.log)) == 4


@pytest.mark.parametrize("kind", ["cpu", "gpu", "remote"])
def test_a_second_turn_reads_only_its_own_tokens(request, lab, cpu, tmp_path, kind):
    """In the same process, after sleeping, and after a restart. Only the last has to find the picture on the disk."""
    model, device = load(MODEL), request.getfixturevalue("gpu") if kind == "gpu" else cpu
    if kind == "remote":
        place = (lab.free_address(), "1,3")
        lab.stage(cpu, model, *place)
        device = lab.coordinator(cpu, place)
    options = (*SERVING, "--cache-dir", tmp_path / "cache")
    before = lab.start(device, model, *options)
    chat(before.server(), *FIRST_TURN)
    if kind != "remote":
        before.server().ask(None, path="/unload")
    reply, read = chat(before.server(), *SECOND_TURN)
    assert read <= SECOND_TURNS_OWN and len(encodings(before.log)) == 1
    before.stop_cleanly()

    after = lab.start(device, model, *options)
    again, read = chat(after.server(), *SECOND_TURN)
    assert read <= SECOND_TURNS_OWN and not encodings(after.log)
    assert again == reply == chat(after.server(), *SECOND_TURN, cache_prompt=False)[0]
    after.stop_cleanly()
    assert "is closed with" not in before.log + after.log  # the emulated driver's word for VRAM that was not freed


def test_the_cpu_reads_a_picture_that_the_gpu_has_no_room_for(lab, emulated_gpu, tmp_path):
    game = tmp_path / "game"
    game.write_text("0")
    device = replace(emulated_gpu, env=emulated_gpu.env | {"CUDA_EMU_GAME": str(game)})
    process = lab.start(device, load(MODEL), "--ctx=128", "--prefill=32", "--batch=1", "--expert-cache=3")
    chat(process.server(), user(picture(1, 2, 2)), max_tokens=1)
    game.write_text(str(8 << 30))
    chat(process.server(), user(picture(2, 2, 2)), max_tokens=1)
    assert encodings(process.log) == ["CUDA", "CPU"] and "cannot spare" in process.log


def test_requests_in_one_batch_keep_their_own_positions(lab, cpu):
    server = lab.start(cpu, load(MODEL), *SERVING).server()
    prompts = [user(picture(1), "a"), user("b", picture(2, 2, 9), picture(3, 1, 1)), user("only text")]

    def ask(prompt):
        return chat(server, prompt, max_tokens=60, cache_prompt=False, repeat_penalty=1.1)[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ask, prompts)) == list(map(ask, prompts))


def read_tower(model):
    return gguf_files.read_files([model.tower])


def copy_model(model, folder):
    """Without its tower."""
    return replace(model, path=shutil.copy(model.path, folder / "model.gguf"), tower=folder / "mmproj-F16.gguf")


def scaled(tensors, name, factor):
    return [
        replace(one, data=(gguf_files.values(one) * factor).tobytes()) if one.name == name else one for one in tensors
    ]


def test_another_tower_does_not_find_the_first_ones_checkpoints(lab, cpu, tmp_path):
    model, (metadata, tensors) = copy_model(load(MODEL), tmp_path), read_tower(load(MODEL))
    replies = []
    for factor in (1, 2):
        write_file(model.tower, metadata, scaled(tensors, "mm.2.bias", factor))
        process = lab.start(cpu, model, *SERVING, "--cache-dir", tmp_path / "cache")
        replies.append(chat(process.server(), *FIRST_TURN)[0])
        process.stop_cleanly()
        assert encodings(process.log) == ["CPU"]
    assert replies[0] != replies[1]


def test_a_tower_that_changes_is_refused_and_text_goes_on(lab, cpu, tmp_path):
    model = copy_model(load(MODEL), tmp_path)
    shutil.copy(load(MODEL).tower, model.tower)
    server = lab.start(cpu, model, *SERVING).server()
    chat(server, *FIRST_TURN)
    os.truncate(model.tower, 4096)
    refusal = server.ask({"messages": [user(picture(2))]}, status=500, path=CHAT)
    assert "changed while it was in use" in refusal["error"]["message"]
    assert chat(server, user("text"))[0]


def test_a_tower_inside_the_model_or_named(logits, cpu, tmp_path):
    model = load(MODEL)
    (metadata, tensors), (keys, tower) = gguf_files.read(model.path), read_tower(model)
    alone = copy_model(model, tmp_path)
    assert "none was found" in run(cpu, "run", alone, status=2).stderr
    assert_same_bits(logits(cpu, alone, "--mmproj", model.tower), logits(cpu, model))
    write_file(alone.path, keys | metadata, tensors + tower)
    assert_same_bits(logits(cpu, alone), logits(cpu, model))
    assert "--mmproj off" in run(cpu, "run", alone, "--mmproj=off", status=2).stderr


def without(name):
    return lambda tensors: [tensor for tensor in tensors if tensor.name != name]


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        ({"clip.vision.projection_dim": 128}, list, "tower of another model: its rows have 128 values"),
        ({"clip.projector_type": "gemma3"}, list, "tower of another model: its type is 'gemma3'"),
        ({"clip.vision.is_deepstack_layers": np.array([False, True])}, list, "as in Qwen3-VL"),
        ({"clip.vision.attention.head_count": 5}, list, "a multiple of 4"),
        ({"clip.vision.image_std": np.float32([1, 0, 1])}, list, "image_std must be three numbers"),
        ({"clip.vision.feed_forward_length": 96}, list, "v.blk.0.ffn_up.weight does not fit"),
        ({"clip.vision.block_count": 1}, list, "has 34 tensors, but its keys call for 22"),
        ({}, without("v.blk.1.ln2.bias"), "v.blk.1.ln2.bias is missing"),
    ],
)
def test_an_unfit_tower_is_refused_if_named_and_passed_over_if_found(cpu, tmp_path, keys, change, message):
    model, (metadata, tensors) = copy_model(load(MODEL), tmp_path), read_tower(load(MODEL))
    write_file(model.tower, metadata | keys, change(tensors))
    assert message in cpu("plan", model, "--mmproj", model.tower, status=1).stderr
    assert message in cpu("run", model, "--tokens=-", "-n", 1, stdin="1 2").stderr


def test_damaged_weights_are_blamed_on_the_tower(cpu, tmp_path):
    model, (metadata, tensors) = copy_model(load(MODEL), tmp_path), read_tower(load(MODEL))
    write_file(model.tower, metadata, scaled(tensors, "v.post_ln.bias", np.float32("nan")))
    assert f"{model.tower} gives rows that are not numbers" in run(cpu, "run", model, status=1).stderr


def test_a_model_that_reads_only_text_takes_no_tower(cpu, models):
    assert "cannot see pictures" in cpu("plan", models("qwen3"), "--mmproj", load(MODEL).tower, status=2).stderr
