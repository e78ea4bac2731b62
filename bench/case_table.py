"""The benchmark cases: for each a model, the server's flags, and the limits of the PC that it stands for."""

from dataclasses import dataclass, replace

GIB = 1 << 30


@dataclass(frozen=True)
class Case:
    model: str  # arguments of synth_model.py
    flags: str
    drafts: bool = False
    acceptance: float | None = None  # of its side-car
    clients: int = 1
    crowd: int = 0  # a short request is timed as one of this many clients, while the others write long replies
    prompts: tuple[int, ...] | None = None  # in place of --prompts; with none, only the start is timed
    rounds: int = 3  # without --rounds
    ram: int = 0  # the server's control group has this much, and the model starts on the disk, not in the cache
    ngram_rows: int = 0  # for each head, of a table in place of the model's own
    multiprocessors: int = 0  # that the server gets of the card
    watchdog: bool = False  # the card claims to have one
    against: str = ""  # the case that the tables compare it with


def with_drafts(case: Case, acceptance: float) -> Case:
    return replace(case, drafts=True, acceptance=acceptance)


def variants(name: str, case: Case) -> dict[str, Case]:
    batch = replace(case, flags=f"{case.flags} --batch 4", drafts=True, clients=4)
    return {
        f"{name}-draft-off": case,
        f"{name}-draft-75": with_drafts(case, 0.75),
        f"{name}-draft-0": with_drafts(case, 0),
        f"{name}-batch": batch,
        f"{name}-batch-75": replace(batch, acceptance=0.75),
        f"{name}-batch-16": replace(batch, flags=f"{case.flags} --batch 16", clients=16),
        f"{name}-alone": replace(case, flags=f"{case.flags} --batch 1", prompts=(512,)),
        f"{name}-agents": replace(case, prompts=(512,), crowd=16, against=f"{name}-alone"),
    }


def pc32(model: str, against: str, ngram_rows: int = 0) -> Case:
    """A PC with 32 GB, of which the desktop has 4. One round uses more than half of the chain."""
    return Case(
        model, GAMING, prompts=(512, 4096, 32000), rounds=1, ram=28 * GIB, ngram_rows=ngram_rows, against=against
    )


FLASH, FLASH_Q2 = "flash-next --experts IQ2_S,IQ4_NL", "flash-next"
MIXED = "flash-next --experts IQ2_S:20+IQ3_XXS:17+IQ3_S:10+IQ4_XS:1,IQ4_NL:39+Q2_0:9"
TINY = "tiny --ngram-rows 1000"
GAMING = "--vram 12G --threads 8"
CASES = {
    "flash": Case(FLASH, GAMING),
    "flash-narrow": Case(FLASH, f"{GAMING} --link-limit 6.5"),
    "flash-small": Case(FLASH, f"{GAMING} --cpu-tier avx2 --link-limit 25", multiprocessors=48),
    "flash-watchdog": Case(FLASH, GAMING, watchdog=True, against="flash"),
    "flash-mapped": Case(FLASH, f"{GAMING} --mmap-experts"),
    "flash-start": Case(FLASH, f"{GAMING} --mmap-experts --verbose", prompts=()),
    "flash-long": Case(FLASH, f"{GAMING} --ctx 135168", prompts=(4096, 131072)),
    "flash-32k": Case(FLASH, f"{GAMING} --ctx 32768 --batch 1", prompts=(16384,)),
    "flash-262k": Case(FLASH, f"{GAMING} --ctx 262144 --batch 4", prompts=(16384,), against="flash-32k"),
    "flash-plain": Case("flash-next-plain --experts IQ2_S,IQ4_NL", GAMING),
    "flash-mixed": Case(MIXED, GAMING),
    "flash-q2": Case(FLASH_Q2, GAMING),
    "pc32": pc32(FLASH, against="flash"),
    "pc32-q2": pc32(FLASH_Q2, against="flash-q2"),
    "pc32-q2-table": pc32(FLASH_Q2, against="pc32-q2", ngram_rows=7_000_003),  # 10 GB
    "35b": Case("35b", "--vram 8G --threads 8"),
    "35b-resident": Case("35b", "--threads 8"),
    "qwen4": Case("qwen4", "--vram 8G --threads 8"),
    "qwen4-resident": Case("qwen4", "--threads 8"),
    "qwen4-small": Case("qwen4", "--threads 8", multiprocessors=48),
    "gpt-oss": Case("gpt-oss", GAMING, prompts=(512, 16384)),
    "gemma4": Case("gemma4", "--vram 8G --threads 8", prompts=(512, 16384)),
    "inkling": Case("inkling", "--vram 8G --threads 8", prompts=(512, 16384)),
    "cpu": Case("35b --layers 8", "--devices cpu --threads 2"),
    # These are for trying a peer's command, and the machine.
    "tiny": Case(TINY, "--ctx 32768"),
    "tiny-small": Case(TINY, "--ctx 32768", multiprocessors=48, against="tiny"),
    "tiny-cold": Case(TINY, "--ctx 32768", ram=8 * GIB, ngram_rows=2000, against="tiny"),
}
for name in ("flash", "35b-resident", "qwen4-resident"):
    CASES |= variants(name, CASES[name])
CASES |= {f"{name}-draft-75": with_drafts(CASES[name], 0.75) for name in ("flash-small", "qwen4", "qwen4-small")}
