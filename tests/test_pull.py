"""`strata pull` against a hub on loopback, and its cache against huggingface_hub."""

import random
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import checkpoints
import huggingface_hub
import pytest
from fixtures import writer
from mock_hub import FORMER_NAME, REPOSITORY, MockHub, checksum
from variants import Variant

NAME = "tiny-Q4_K_M.gguf"


def model_file(seed, size=100_000):
    """A valid GGUF file without tensors, followed by noise."""
    return writer.padded(b"GGUF\3" + bytes(19)) + random.Random(seed).randbytes(size)


MODEL = model_file(0)
HALF = len(MODEL) // 2


@pytest.fixture
def hub():
    with MockHub() as server:
        server.files = {"README.md": b"text", NAME: MODEL}
        yield server


@pytest.fixture
def settings(hub, tmp_path):
    """An empty variable counts as absent, so the caller's own token and cache stay out."""
    unset = dict.fromkeys(["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_OFFLINE"], "")
    return unset | {"HF_ENDPOINT": hub.url + "/", "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}


@pytest.fixture
def pull(strata, settings):
    def run(quant=None, **variables):
        printed = strata("pull", REPOSITORY + (f":{quant}" if quant else ""), env=settings | variables).stdout
        return Path(printed.removesuffix("\n"))

    return run


@pytest.fixture
def refusal(strata, settings):
    def run(name=REPOSITORY, status=1, **variables):
        result = strata("pull", name, status=status, env=settings | variables)
        assert result.stdout == ""
        return result.stderr.splitlines()[-1]

    return run


@pytest.fixture
def blobs(tmp_path):
    return tmp_path / "hub" / "models--owner--tiny" / "blobs"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return checkpoints.save(checkpoints.make_model("qwen3"), tmp_path_factory.mktemp("qwen3"), max_shard_size="300KB")


@pytest.fixture
def checkpoint_hub(hub, checkpoint):
    hub.files = {path.name: path.read_bytes() for path in checkpoint.iterdir()} | {"onnx/model.safetensors": b"no"}
    return hub


def test_a_second_pull_needs_no_network(hub, pull):
    path = pull()
    assert path.read_bytes() == MODEL
    hub.requests.clear()
    assert pull() == pull("q4_k_m") == pull(HF_HUB_OFFLINE="1") == path
    assert hub.requests == []


def with_other_type(variant):
    variant.tensors["blk.1.attn_q.weight"] = replace(variant.tensors["blk.1.attn_q.weight"], type_id=34)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda variant: variant.set({"general.architecture": "mamba"}), "mamba"),
        (lambda variant: variant.set({"tokenizer.ggml.model": "rwkv"}), "rwkv"),
        (lambda variant: variant.set({"tokenizer.ggml.pre": "jais"}), "jais"),
        (lambda variant: variant.set({".attention.shared_kv_layers": 1}), "shared_kv_layers"),
        (lambda variant: variant.add("blk.0.laurel_l.weight", [1]), "laurel_l"),
        (with_other_type, "TQ1_0"),
        (lambda variant: None, None),
    ],
)
def test_what_cannot_run_is_refused_before_its_weights_come(hub, pull, refusal, models, blobs, tmp_path, change, named):
    variant = Variant(models("qwen3"))
    change(variant)
    hub.files = {NAME: variant.write(tmp_path / NAME).path.read_bytes() + bytes(17 << 20)}
    if not named:
        assert pull(XDG_CACHE_HOME=str(tmp_path)).read_bytes() == hub.files[NAME]
        return
    message = refusal(XDG_CACHE_HOME=str(tmp_path))
    assert named in message and f"{REPOSITORY} was not downloaded: {NAME}" in message
    assert not list(blobs.glob("*")) and not (tmp_path / "strata" / "headers").exists()


def test_huggingface_hub_finds_what_strata_pulled(pull, tmp_path):
    path = pull()
    assert huggingface_hub.try_to_load_from_cache(REPOSITORY, NAME, tmp_path / "hub") == str(path)
    assert huggingface_hub.scan_cache_dir(tmp_path / "hub").warnings == []


def test_strata_finds_what_huggingface_hub_pulled(hub, pull, tmp_path):
    path = huggingface_hub.hf_hub_download(REPOSITORY, NAME, cache_dir=tmp_path / "x", endpoint=hub.url, token=False)
    hub.requests.clear()
    assert pull(HF_HUB_CACHE=str(tmp_path / "x")) == Path(path)
    assert hub.requests == []


CHOICES = [
    "a-UD-Q4_K_M.gguf",
    "a-Q4_K_M.gguf",
    "a-Q4_K.gguf",
    "a.q8_0.gguf",
    "a b#1-IQ4_XS.gguf",
    "mmproj-F16.gguf",
    "mmproj-a-Q8_0.gguf",
    "MTP/mtp-a-Q4_K_M.gguf",
    "imatrix_a.gguf",
    "x-Q2_K.gguf",
    "y-Q2_K.gguf",
    "Q6_K/model-00002-of-00002.gguf",
    "Q6_K/model-00001-of-00002.gguf",
    "a-Q5_0-00001-of-00003.gguf",
]


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        (None, ["a-Q4_K_M.gguf"]),
        ("Q4_K_M", ["a-Q4_K_M.gguf"]),
        ("ud-q4_k_m", ["a-UD-Q4_K_M.gguf"]),
        ("Q4_K", ["a-Q4_K.gguf"]),
        ("Q8_0", ["a.q8_0.gguf"]),
        ("IQ4_XS", ["a b#1-IQ4_XS.gguf"]),
        ("y-Q2_K.gguf", ["y-Q2_K.gguf"]),
        ("Q6_K", ["Q6_K/model-00001-of-00002.gguf", "Q6_K/model-00002-of-00002.gguf"]),
    ],
)
def test_the_type_chooses_the_files(hub, pull, quant, expected):
    hub.files = {name: model_file(name, 100) for name in CHOICES if "mtp" not in name}
    path = pull(quant)
    assert hub.downloads() == [(name, 0) for name in expected]
    assert [file.read_bytes() for file in sorted(path.parent.iterdir())] == [hub.files[name] for name in expected]
    assert path.match(expected[0])


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("F16", "Q6_K, IQ4_XS, Q4_K, Q4_K_M, Q5_0, UD-Q4_K_M, q8_0, x-Q2_K.gguf, y-Q2_K.gguf"),
        ("Q4", "no Q4 model"),
        ("Q2_K", "one of x-Q2_K.gguf, y-Q2_K.gguf"),
        ("Q5_0", "only 1 of the 3 shards"),
    ],
)
def test_a_mismatch_lists_the_choices(hub, refusal, quant, expected):
    hub.files = dict.fromkeys(CHOICES, b"")
    assert expected in refusal(f"{REPOSITORY}:{quant}")
    assert hub.downloads() == []


COMPANIONS = [
    "dflash-tiny-{}",
    "tiny-DFlash2-{}",
    "DFlash/tiny-{}",
    "eagle3-tiny-{}",
    "eagle-tiny-{}",
    "dspark-tiny-{}",
    "tiny-draft-{}",
    "tiny-mtp-{}",
    "extras/MTP/tiny-{}",
    "tiny-{}.mmproj",
    "ple-tiny-{}",
    "imatrix-tiny-{}",
]


@pytest.mark.parametrize("companion", COMPANIONS)
def test_a_companion_is_never_taken_for_the_model(hub, pull, refusal, companion):
    stems = ["tiny-Q8_0", companion.format("Q8_0"), companion.format("Q4_0"), "tiny-imatrix", "tiny-BF16-imatrix"]
    hub.files = {f"{stem}.gguf": model_file(stem, 100) for stem in stems}
    assert refusal(f"{REPOSITORY}:Q4_0").endswith("with one of Q8_0")
    assert pull().name == pull("Q8_0").name == "tiny-Q8_0.gguf"
    assert hub.downloads() == [("tiny-Q8_0.gguf", 0)]


@pytest.mark.parametrize(
    "stem", ["tiny-MTP-Q4_0", "tiny-mtp-Q4_0", "Eagle-tiny-Q4_0", "tiny-Q4_0-imatrix", "apple-Q4_0"]
)
def test_a_model_may_be_named_like_a_companion(hub, pull, stem):
    hub.files = {f"{stem}.gguf": MODEL}
    assert pull().stem == stem


def test_a_doubtful_file_can_be_asked_for_by_name(hub, pull):
    hub.files["tiny-mtp-Q4_K_M.gguf"] = model_file(1)
    assert pull("tiny-mtp-Q4_K_M.gguf").read_bytes() == model_file(1)


def test_unsloths_inkling_comes_in_either_layout(hub, pull, strata, settings, models, tmp_path):
    model, name = models("inkling2_loop"), "Inkling-2-Mini-UD-Q4_K_XL.gguf"
    copy = f"Mainline_Support/{name}_file"
    top = Variant(model).count_visits().write(tmp_path / name).path.read_bytes() + bytes(17 << 20)
    hub.files = {name: top, copy: model.path.read_bytes(), "mmproj-BF16.gguf": MODEL, "dspark-Inkling-Q8_0.gguf": MODEL}
    settings |= {"XDG_CACHE_HOME": str(tmp_path)}
    assert pull() == pull("UD-Q4_K_XL") and {file for file, _ in hub.downloads()} == {name}
    names = [f"{REPOSITORY}:UD-Q4_K_XL", f"{REPOSITORY}:{name}_file", f"hf.co/{REPOSITORY}/blob/main/{copy}"]
    replies = {strata("run", "-m", each, "-p", "Hi", "-n", 5, "--temp", 0, env=settings).stdout for each in names}
    assert len(replies) == 1 and {file for file, _ in hub.downloads()} == {name, copy}
    assert copy in strata("list", env=settings).stdout


def test_a_model_is_preferred_with_its_ngram_table(hub, pull):
    hub.files |= {f"no-ple-{NAME}": model_file(1), f"ple-{NAME}": model_file(2)}
    pull()
    assert hub.downloads() == [(NAME, 0)]


def test_a_separate_ngram_table_comes_with_the_model(hub, pull, refusal, strata, models, tmp_path):
    variant, names = Variant(models("qwen4exp-odd")), [f"no-ple-{NAME}", "ple-tiny-Q8_0.gguf"]
    variant.move_table(tmp_path / names[1])
    variant.write(tmp_path / names[0])
    hub.files = {name: (tmp_path / name).read_bytes() for name in names} | {"ple-tiny-BF16.gguf": MODEL}
    hub.faults = [None, "corrupt"]
    assert names[1] in refusal()
    hub.requests.clear()
    assert "n-gram table" in strata("plan", "-m", pull()).stdout
    assert hub.downloads() == [(names[1], 0)]
    hub.requests.clear()
    pull()
    assert hub.requests == []


@pytest.mark.parametrize(
    ("model", "others", "expected"),
    [
        (NAME, "mtp-tiny-BF16 mtp-tiny-Q4_K_M mtp-tiny-Q8_0", "mtp-tiny-Q8_0"),
        (f"Q4_K_M/{NAME}", "MTP/mtp-tiny-Q8_0 MTP/mtp-tiny-shared-Q4_K_M", "MTP/mtp-tiny-shared-Q4_K_M"),
        (NAME, "mtp-tiny-00001-of-00002 mtp-tiny-00002-of-00002", "mtp-tiny-00001-of-00002 mtp-tiny-00002-of-00002"),
        (NAME, "large-Q8_0 mtp-large-Q8_0", ""),
    ],
)
def test_the_draft_sidecar_comes_with_the_model(hub, pull, model, others, expected):
    hub.files = {model: MODEL} | {f"{stem}.gguf": model_file(stem, 100) for stem in others.split()}
    path, sidecars = pull(), [f"{stem}.gguf" for stem in expected.split()]
    assert hub.downloads() == [(name, 0) for name in [model, *sidecars]]
    snapshot = path.parents[model.count("/")]
    assert all((snapshot / name).read_bytes() == hub.files[name] for name in sidecars)
    hub.requests.clear()
    assert pull() == path
    assert hub.requests == []


@pytest.mark.parametrize("name", ["qwen4exp-odd", "gemma4"], ids=["has its own", "takes none"])
def test_a_sidecar_that_is_of_no_use_stays_on_the_hub(hub, pull, models, name):
    hub.files = {NAME: models(name).path.read_bytes(), "mtp-tiny-Q8_0.gguf": MODEL}
    pull()
    assert hub.downloads() == [(NAME, 0)]


def test_a_pending_sidecar_is_not_taken_from_another_revision(hub, pull):
    hub.files["mtp-tiny-Q8_0.gguf"], hub.faults = model_file(1), [None, "corrupt"]
    path = pull()
    hub.commit, hub.files[NAME] = "d1" * 20, model_file(2)
    hub.requests.clear()
    assert pull() == path
    assert hub.downloads() == []


def test_a_sidecar_that_fails_is_a_warning_and_the_next_pull_fetches_it(hub, strata, settings):
    hub.files["mtp-tiny-Q8_0.gguf"], hub.faults = model_file(1), [None, "corrupt"]
    result = strata("pull", REPOSITORY, env=settings)
    assert "warning" in result.stderr and "mtp-tiny-Q8_0.gguf" in result.stderr
    path = Path(result.stdout.strip())
    assert [file.read_bytes() for file in path.parent.iterdir()] == [MODEL]
    hub.requests.clear()
    assert strata("pull", REPOSITORY, env=settings).stdout == result.stdout
    assert hub.downloads() == [("mtp-tiny-Q8_0.gguf", 0)]
    assert path.with_name("mtp-tiny-Q8_0.gguf").read_bytes() == model_file(1)


@pytest.mark.parametrize(
    ("faults", "first_bytes"),
    [
        (["cut"], [0, HALF]),
        (["stall"], [0, HALF]),
        ([429, 503], [0, 0, 0]),
        (["cut", 503], [0, HALF, HALF]),
        (["cut", "whole"], [0, HALF, 0]),
        (["cut", 416], [0, HALF, 0]),
        (["cut", "misplaced"], [0, HALF, 0]),
        (["whole"], [0]),
    ],
)
def test_a_download_outlives_faults(hub, pull, faults, first_bytes):
    hub.faults = list(faults)
    assert pull(HF_HUB_DOWNLOAD_TIMEOUT="3" if "stall" in faults else "").read_bytes() == MODEL
    assert hub.downloads() == [(NAME, first) for first in first_bytes]


@pytest.mark.parametrize(
    ("left", "first_bytes"),
    [(MODEL[:1001], [1001]), (MODEL, []), (bytes(1001), [1001, 0]), (MODEL + b"more", [0])],
    ids=["part", "all", "wrong", "long"],
)
def test_an_earlier_run_is_resumed(hub, pull, blobs, left, first_bytes):
    blobs.mkdir(parents=True)
    (blobs / f"{checksum(NAME, MODEL)}.incomplete").write_bytes(left)
    assert pull().read_bytes() == MODEL
    assert hub.downloads() == [(NAME, first) for first in first_bytes]


def test_a_cached_file_that_was_damaged_is_fetched_again(pull):
    pull().write_bytes(b"GG")
    assert pull().read_bytes() == MODEL


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        (["corrupt"], checksum(NAME, MODEL)),
        (["long"], "more of"),
        ([403], "gated"),
        ([429] * 5, "set HF_TOKEN, which"),
    ],
)
def test_a_failed_download_is_not_kept(hub, pull, refusal, blobs, faults, expected):
    hub.faults = list(faults)
    assert expected in refusal()
    assert not (blobs / checksum(NAME, MODEL)).exists()
    assert pull().read_bytes() == MODEL


def test_checksums_of_every_length_of_last_block(hub, pull):
    hub.files = {f"a-Q8_0-{size + 1:05}-of-00065.gguf": model_file(size, size) for size in range(65)}
    assert [path.read_bytes() for path in sorted(pull().parent.iterdir())] == list(hub.files.values())


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_only_to_the_hub(hub, pull, tmp_path, source):
    (tmp_path / "token").write_text("file\n")
    with MockHub() as hub.storage:
        hub.storage.files = hub.files
        hub.storage.faults = ["cut"]
        assert pull(HF_TOKEN="variable" if source == "variable" else "").read_bytes() == MODEL
    assert {request.authorization for request in hub.requests} == {f"Bearer {source}"}
    assert [(request.authorization, request.first_byte) for request in hub.storage.requests] == [
        (None, 0),
        (None, HALF),
    ]


@pytest.mark.parametrize("name", ["../up-Q8_0.gguf", "a/../../up-Q8_0.gguf", "/top-Q8_0.gguf", "a\n-Q8_0.gguf"])
def test_unsafe_names_are_refused(hub, refusal, name):
    hub.files = {name: MODEL}
    assert "unsafe file name" in refusal()
    assert hub.downloads() == []


@pytest.mark.parametrize("name", ["tiny", "a/b/c", "../tiny", "owner/", "owner/tiny:", "owner/ti ny"])
def test_a_malformed_name_is_a_wrong_call(hub, refusal, name):
    assert "OWNER/REPO" in refusal(name, status=2)
    assert hub.requests == []


def test_what_cannot_be_had_is_explained(hub, refusal):
    assert "HF_HUB_OFFLINE" in refusal(HF_HUB_OFFLINE="true")
    assert hub.requests == []
    assert "owner/other" in refusal("owner/other")
    hub.files = {"README.md": b"text"}
    assert "neither a GGUF model nor safetensors" in refusal()
    hub.shutdown()
    hub.socket.shutdown(socket.SHUT_RDWR)
    assert f"cannot reach {hub.url}" in refusal()


@pytest.mark.parametrize("has_tree", [False, True])
def test_a_mirror_that_knows_only_the_main_branch(hub, pull, has_tree):
    hub.main_only, hub.has_tree = True, has_tree
    assert pull().read_bytes() == MODEL


def test_a_branch_that_moves_on_during_a_pull(hub, pull):
    hub.next_files = {NAME: model_file(1)}
    path = pull()
    assert (path.parent.name, path.read_bytes()) == (hub.commit, MODEL)


def test_a_repository_that_was_renamed_keeps_its_token(hub, strata, settings):
    hub.files |= dict.fromkeys("abcd", b"for a second page")
    path = strata("pull", FORMER_NAME, env=settings | {"HF_TOKEN": "mine"}).stdout.strip()
    assert Path(path).read_bytes() == MODEL
    assert {request.authorization for request in hub.requests} == {"Bearer mine"}


def test_a_file_that_is_too_large_for_one_answer(hub, pull):
    hub.most_bytes = 10_000
    assert pull().read_bytes() == MODEL
    assert hub.downloads() == [(NAME, first) for first in range(0, len(MODEL), hub.most_bytes)]


def test_a_server_that_never_resumes_is_given_up(hub, refusal):
    hub.most_bytes, hub.faults = 10_000, [None, 416] * 100
    assert "HTTP 416" in refusal()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=255'}, 256),
        ({"RateLimit": '"api";r=70;t=255', "Retry-After": 7}, 7),
        ({"Retry-After": 86400}, 301),
    ],
)
def test_a_rate_limit_is_waited_out(hub, strata, settings, headers, seconds):
    hub.faults = [headers]
    command, environment = [strata.path, "pull", REPOSITORY, "--quiet"], strata.environment(settings)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        warning = process.stderr.readline()
        process.kill()
    assert f"trying again in {seconds} s" in warning


def test_a_type_from_an_older_revision_stays_usable(hub, pull):
    path = pull("Q4_K_M")
    hub.commit, hub.files = "d1" * 20, {"tiny-Q8_0.gguf": model_file(1)}
    assert pull("Q8_0").parent != path.parent
    assert pull("Q4_K_M", HF_HUB_OFFLINE="1") == path


def test_a_command_takes_a_repository_as_its_model(hub, strata, settings, parrot):
    hub.files = {NAME: parrot.path.read_bytes()}
    assert strata("tokenize", "-m", f"{REPOSITORY}:Q4_K_M", "-p", "!", env=settings).stdout == "33\n"


def test_two_pulls_at_once_share_one_download(hub, strata, settings):
    hub.faults = ["stall"]
    command, environment = [strata.path, "pull", REPOSITORY], strata.environment(settings)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as first:
        assert hub.stalled.wait(60)
        with subprocess.Popen(command, env=environment, **pipes) as second:
            waited = any("waiting" in line for line in second.stderr)
            hub.released.set()
            paths = {first.communicate()[0], second.communicate()[0]}
    assert waited
    assert [Path(path.strip()).read_bytes() for path in paths] == [MODEL]
    assert hub.downloads() == [(NAME, 0), (NAME, HALF)]


def test_safetensors_are_converted(checkpoint_hub, checkpoint, pull, strata, tmp_path):
    path = pull()
    assert {name for name, _ in checkpoint_hub.downloads()} == {file.name for file in checkpoint.iterdir()}
    checkpoint_hub.requests.clear()
    assert pull("q8_0") == path
    for kind, pulled in (("Q8_0", path), ("Q4_0", pull("Q4_0", HF_HUB_OFFLINE="1"))):
        strata("convert", checkpoint, "--out", tmp_path / pulled.name, "--type", kind)
        assert pulled.read_bytes() == (tmp_path / pulled.name).read_bytes()
    assert checkpoint_hub.requests == []


def test_weights_that_cannot_be_converted_are_not_downloaded(checkpoint_hub, refusal):
    assert "BF16, Q8_0, Q4_0" in refusal(f"{REPOSITORY}:Q4_K_M")
    checkpoint_hub.files["config.json"] = b'{"model_type": "bert"}'
    assert "'bert'" in refusal()
    assert not any(name.endswith(".safetensors") for name, _ in checkpoint_hub.downloads())


def test_a_small_file_is_checked_too(checkpoint_hub, refusal):
    checkpoint_hub.faults = ["corrupt"]
    assert checksum("config.json", checkpoint_hub.files["config.json"]) in refusal()


def test_a_token_file_that_cannot_be_read_gets_a_warning(hub, strata, settings, tmp_path):
    (tmp_path / "token").write_text("secret", encoding="utf-16-le")
    assert "without the hub's token" in strata("pull", REPOSITORY, env=settings).stderr
    assert {request.authorization for request in hub.requests} == {None}
