"""Runs the strata program as a user would."""

import os
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Strata:
    path: Path

    @staticmethod
    def environment(extra=None):
        """The caller's environment without its own settings for Strata."""
        return {name: value for name, value in os.environ.items() if not name.startswith("STRATA_")} | (extra or {})

    def __call__(self, *arguments, status=0, env=None, stdin=""):
        command = [str(word) for word in (self.path, *arguments)]
        result = subprocess.run(
            command,
            input=stdin,
            env=self.environment(env),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        report = f"{' '.join(command)}\nended with {result.returncode}:\n{result.stderr}"
        assert status in (None, result.returncode), report
        return result


@dataclass(frozen=True)
class Device:
    """Runs commands that load a model, on one device."""

    strata: Strata
    name: str
    env: dict = field(default_factory=dict, hash=False)
    emulated: bool = False
    layer_split: str = ""
    flags: tuple = ()  # that every command gets

    @property
    def options(self):
        """What puts a model on this device."""
        split = ("--layer-split", self.layer_split) if self.layer_split else ()
        return ("--devices", self.name, *split, *self.flags)

    def split(self, *layers, env=None):
        """A stage from each of these layers on. Each gets an emulated GPU of its own; real stages share this device."""
        names = [f"cuda:{i}" if self.emulated else self.name for i in range(len(layers) + 1)]
        cards = {"CUDA_EMU_DEVICES": str(len(names))} if self.emulated else {}
        layer_split = ",".join(map(str, layers))
        return replace(self, name=",".join(names), layer_split=layer_split, env=self.env | cards | (env or {}))

    def __call__(self, command, model, *options, env=None, **keywords):
        arguments = (command, "-m", model.path, *self.options, *options)
        return self.strata(*arguments, env=self.env | (env or {}), **keywords)

    def program(self, name, model, *operands, options=(), **keywords):
        """Runs one of tests/programs."""
        program = Strata(self.strata.path.parent / "tests" / name)
        return program(*operands, "-m", model.path, *self.options, *options, env=self.env, **keywords)

    def logits(self, model, tokens, *options, env=None):
        """[token][vocabulary]; with --draft the last token has no row"""
        with tempfile.NamedTemporaryFile(suffix=".f32") as out:
            self("logits", model, "--tokens", "-", "--out", out.name, *options, env=env, stdin=id_text(tokens))
            return np.fromfile(out.name, "<f4").reshape(len(tokens) - ("--draft" in options), -1)

    def greedy(self, model, tokens, count, *options):
        options = ("--tokens", "-", "-n", count, "--temp", 0, "--print-ids", *options)
        return [int(word) for word in self("run", model, *options, stdin=id_text(tokens)).stdout.split()]


def id_text(tokens):
    return " ".join(map(str, tokens))


def long_input(model, length):
    return np.random.default_rng(length).integers(0, model.logits.shape[1], length).tolist()


def same_bits(got, want):
    return np.isfinite(want).all() and np.array_equal(got.view(np.uint32), want.view(np.uint32))


def relative_errors(got, want):
    """The relative L2 error of each row."""
    return np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
