"""Small problems of our own, in the public formats."""

import json
import textwrap


def problem(forward, init="pass", sizes="rows = 24\nwidth = 40", inputs="torch.rand(rows, width)", arguments="x"):
    return f"""
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        {init}

    def forward(self, {arguments}):
        return {forward}

{sizes}

def get_inputs():
    return [{inputs}]

def get_init_inputs():
    return [width]
"""


def solution(forward, init="pass", top=""):
    body = textwrap.indent(forward if "return" in forward else f"return {forward}", " " * 8)
    return f"""
import threading, time
import torch
from torch import nn
{top}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        {init}

    def forward(self, x):
{body}
"""


def tensor(*shape, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype}


SCALE = {
    "name": "scale_w16",
    "op_type": "scale",
    "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 16}},
    "inputs": {"x": tensor("rows", "width"), "gain": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": tensor("rows", "width")},
    "reference": "def run(values, factor):\n    assert values.shape[1] == 16\n    return values.tanh() * factor\n",
}
SEGMENTS = {
    "name": "segment_sum",
    "op_type": "segments",
    "axes": {name: {"type": "var"} for name in ("batch_size", "len_indptr", "total")},
    "constraints": ["len_indptr == batch_size + 1", "total == indptr[-1].item()", "bias.shape[0] == batch_size"],
    "inputs": {"bias": tensor("batch_size"), "x": tensor("total"), "indptr": tensor("len_indptr", dtype="int32")},
    "outputs": {"sums": tensor("batch_size")},
    "reference": """
import torch
def run(bias, x, indptr):
    assert indptr[0] == 0 and indptr[-1] == len(x) and (indptr.diff() > 0).all()
    return bias + torch.stack([part.sum() for part in x.split(indptr.diff().tolist())])
""",
}
TOP_K = """
import torch
def run(probs, top_k):
    drawn = []
    for row, k in zip(probs, top_k.tolist()):
        kept = row.where(row >= row.topk(k + MORE).values[-1], 0)
        drawn.append(PICK)
    return torch.stack(drawn)
"""
SAMPLER = {
    "name": "top_k",
    "op_type": "sampling",
    "axes": {"batch_size": {"type": "var"}, "vocab": {"type": "const", "value": 100}},
    "inputs": {"probs": tensor("batch_size", "vocab"), "top_k": tensor("batch_size", dtype="int32")},
    "outputs": {"samples": tensor("batch_size", dtype="int64")},
    "reference": TOP_K.replace("MORE", "0").replace("PICK", "torch.multinomial(kept, 1)[0]"),
}


def json_solution(code, definition="scale_w16", name="mine", file="main.py", more=(), **spec):
    sources = [{"path": file, "content": code}, *({"path": path, "content": text} for path, text in more)]
    spec = {"language": "python", "entry_point": f"{file}::go", "target_hardware": ["cpu"]} | spec
    return json.dumps({"name": name, "definition": definition, "author": "tests", "spec": spec, "sources": sources})


def trace(uuid, axes, definition="scale_w16", **inputs):
    workload = {"uuid": uuid, "axes": axes, "inputs": inputs}
    return json.dumps({"definition": definition, "workload": workload, "solution": None, "evaluation": None}) + "\n"
