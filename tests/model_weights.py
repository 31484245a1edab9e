"""Counts a model's weights twice: as transformers builds them, and as the cases of +suite=model use them."""

import json

import torch
import transformers

from runner.importers.models.model_suite import ModelWorkload
from runner.importers.models.parts import Parts

ONE_STEP = ModelWorkload((1,), (64,), (16,), (), ())
ONE_STEP_SUITE = json.dumps({"whole_model": vars(ONE_STEP)})


def is_matrix(weight):
    return weight.ndim == 2 or weight.squeeze().ndim > 1


def built(values):
    """The elements of all weight matrices. Tables that are only looked up do not count."""
    values = {key: value for key, value in values.items() if key not in ("quantization_config", "auto_map")}
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values).get_text_config()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    modules = [module for module in model.modules() if not isinstance(module, torch.nn.Embedding)]
    weights = [each for module in modules for each in module.named_parameters(recurse=False)]
    return sum(weight.numel() for name, weight in weights if is_matrix(weight) and "bias" not in name)


def in_cases(parts):
    total = 0
    for case in ONE_STEP.cases("model", Parts([each for each in parts.parts if each.op != "attention"], []), None):
        own = case.layers[0].fields
        sizes = {
            "gemm": ("n", "k", "batch_count"),
            "grouped_gemm": ("n", "k", "num_groups"),
            "causal_conv1d": ("channels", "taps"),
            "selective_scan": ("channels", "state_size"),
        }.get(own["op"])
        if sizes:
            total += case.occurrence.calls * torch.Size(own.get(name, 1) for name in sizes).numel()
    return total
