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
