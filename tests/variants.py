"""Rewrites a model as another converter or publisher would have stored it."""

from dataclasses import replace

import gguf_files
import numpy as np
from fixtures.writer import Tensor, write_file
from gguf import GGMLQuantizationType


class Variant:
    def __init__(self, model):
        self.model = model
        self.metadata, tensors = gguf_files.read(model.path)
        self.tensors = {tensor.name: tensor for tensor in tensors}

    def key(self, name):
        """A name that begins with a dot belongs to the architecture."""
        return self.metadata["general.architecture"] + name if name.startswith(".") else name

    def get(self, name):
        return self.metadata[self.key(name)]

    def set(self, changes):
        """None as a value removes the key."""
        changed = self.metadata | {self.key(name): value for name, value in changes.items()}
        self.metadata = {key: value for key, value in changed.items() if value is not None}

    def add(self, name, values):
        values = np.float32(values)
        self.tensors[name] = Tensor(name, values.shape, GGMLQuantizationType.F32.value, values.tobytes())

    def rename(self, old, new):
        renamed = (replace(tensor, name=tensor.name.replace(old, new)) for tensor in self.tensors.values())
        self.tensors = {tensor.name: tensor for tensor in renamed}

    def stack(self, parts, whole, axis=0):
        """Joins the tensors `parts` in each layer that has them, in F32 since their types may differ."""
        layers = [name.removesuffix(parts[0]) for name in self.tensors if name.endswith(f".{parts[0]}")]
        for layer in layers:
            values = [gguf_files.values(self.tensors.pop(layer + part)) for part in parts]
            self.add(layer + whole, np.concatenate(values, axis))
        return len(layers)

    def count_visits(self):
        """Gives an `inkling2_loop` model the layout of the files at the top of Unsloth's repository."""
        layers, first, end, laps = (
            int(self.get(key)) for key in (".block_count", ".loop.start", ".loop.end", ".loop.count")
        )
        visits = [*range(first), *laps * [*range(first, end)], *range(end, layers)]
        lists = [".attention.head_count", ".attention.head_count_kv", ".attention.sliding_window_pattern"]
        self.set({key: self.get(key)[visits] for key in lists} | {".block_count": len(visits)})
        self.set({".loop.core_start": first, ".loop.core_end": end, ".num_loops": laps})
        self.set(dict.fromkeys([".loop.start", ".loop.end", ".loop.count"]) | {"general.architecture": "inkling2"})
        self.metadata = {key.replace("inkling2_loop.", "inkling2."): value for key, value in self.metadata.items()}
        for old, new in (("q", "attn"), ("k", "k"), ("v", "v"), ("ffn", "mlp")):
            self.rename(f"loop_{old}_ctrl_", f"loop_{new}_")
        queries = [gguf_files.values(self.tensors.pop(f"blk.{i}.loop_msg_query.weight")) for i in range(first, end)]
        self.add("loop_res_query.weight", np.concatenate([rows[[0, 3]] for rows in queries]))
        self.add("loop_kv_res_query.weight", np.concatenate([rows[[1, 2]] for rows in queries]))
        return self

    def retrain(self, experts):
        """Changes some experts, far from the bytes by which version 1 of the cache knew a model."""
        for tensor in [tensor for tensor in self.tensors.values() if "down_exps" in tensor.name]:
            rows = np.frombuffer(tensor.data, np.uint8).reshape(*tensor.shape[:2], -1).copy()
            rows[experts] = rows[experts, ::-1]
            self.tensors[tensor.name] = replace(tensor, data=rows.tobytes())
        return self

    def move_table(self, path):
        """Writes the n-gram table to a file of its own."""
        path.parent.mkdir(exist_ok=True)
        write_file(path, self.metadata, [self.tensors.pop("per_layer_token_embd.weight")])

    def write(self, path):
        path.parent.mkdir(exist_ok=True)
        write_file(path, self.metadata, list(self.tensors.values()))
        return replace(self.model, path=path)
