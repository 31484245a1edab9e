"""Reads a model's parts from what its own code calls. It imports torch, and so runs as a process of its own."""

import contextlib
import json
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

import msgspec
import transformers
from msgspec.structs import replace

from runner.core.errors import describe
from runner.importers.models.conventions import activation_of, norm_of, rotation_of
from runner.importers.models.meta_run import TOKENS, MetaRun, ModuleCall
from runner.importers.models.parts import HEADS, SPARSE, ModelPart, Parts, prefix_of, product, routed

KERNEL_LIBRARIES = ("fla", "mamba_ssm", "causal_conv1d", "kernels")
MOST_SECONDS = 120


def read_layers(values: dict[str, Any]) -> Parts | str:
    """Gives a model's parts, or says why they cannot be read."""
    family, version = values.get("model_type"), f"transformers {transformers.__version__}"
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        return f"{version} does not know the model_type {family}"
    try:
        # What names a kernel, other code or a format must not reach transformers, which may try to fetch it.
        kept = {key: value for key, value in values.items() if not re.search("implementation|auto_map|quantiz", key)}
        whole = transformers.CONFIG_MAPPING[family].from_dict(kept)
        config = whole.get_text_config()
        if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or whole.is_encoder_decoder:
            return f"{version} has no decoder-only language model for {family}"
        found = _Reader(MetaRun(config)).parts()
    except Exception as error:
        return f"{version} cannot run it without data ({describe(error)[:200]})"
    found.left_out += [name for name in whole.sub_configs if config is not whole and getattr(whole, name) is not config]
    return found


class _Reader:
    def __init__(self, run: MetaRun) -> None:
        self._run, self._config = run, run.model.config
        self._found: list[ModelPart] = []
        self._left_out: list[str] = []
        self._top_k: list[ModuleCall] = []
        self._norms: dict[object, tuple[str, bool] | None] = {}

    def parts(self) -> Parts:
        for call in self._run.calls:
            self._found += getattr(self, f"_{call.kind}")(call) or ()
        for path, weight in self._run.model.named_parameters():
            if sum(size > 1 for size in weight.shape) > 1 and id(weight) not in self._run.used:
                path = path.removesuffix(".weight")
                self._leave(path, "lookup" if re.search(r"(emb|w[tp]e)\w*$", path) else "weights")
        if isinstance(scaling := self._rope_parameter("rope_type"), str) and scaling != "default":
            self._left_out.append(f"RoPE's {scaling} scaling")
        return Parts(list(_with_kv_heads(list(_fused(self._found)))), list(dict.fromkeys(self._left_out)))

    def _leave(self, path: str, what: str) -> None:
        within_layer = re.sub(r"^.*\.\d+(\.|$)|^(model|transformer)\.", "", path)
        self._left_out.append(f"{what} ({within_layer or 'each layer'})")

    def _product(self, call: ModuleCall) -> Iterator[ModelPart]:
        (a, b), weights = call.args, call.details["weights"]
        if any(weights):
            a, b = (a, b) if weights[1] else (b.mT, a.mT)
            sizes = {"n": b.shape[-1], "k": b.shape[-2], "bias": call.details["bias"] or None}
            groups = {"batch_count": b.shape[0]} if b.ndim == 3 and b.shape[0] > 1 else {}
            bare = not hasattr(call.module, "weight")
            yield replace(product(call.path, **sizes, **groups), rows=a.shape[-2] / TOKENS, bare=bare)
        elif type(call.module).__name__.endswith("Attention") and self._config._attn_implementation == "eager":
            if a.shape[-1] == TOKENS:  # the weights times the values
                self._left_out.append("attention options such as ALiBi, if it has any")
                yield ModelPart(call.path, "attention", {}, split=HEADS)
        elif not re.search("Rotary|Indexer", type(call.module).__name__) and not self._is_scan(call):
            self._leave(call.path, "products without weights")

    def _is_scan(self, call: ModuleCall) -> bool:
        return any(part.op == "selective_scan" and part.path == call.path for part in self._found)

    def _norm(self, call: ModuleCall) -> Iterator[ModelPart]:
        x, module = call.args[0], call.module
        key = type(module), x.shape[2:], getattr(module, "group_size", None)
        if key not in self._norms and len(call.args) == 1:
            with contextlib.suppress(RuntimeError, TypeError):  # it is then listed as left out
                self._norms[key] = norm_of(module, x)
        if not (found := self._norms.get(key)) or len(call.args) > 1:
            self._leave(call.path, type(module).__name__)
            return
        # Engines fuse an RMS norm with the residual sum before it.
        is_fused = found[0] == "rms_norm" and call.details["after_sum"] and x.shape[-1] == self._config.hidden_size
        op = "add_rms_norm" if is_fused else found[0]
        eps = getattr(module, "eps", None) or getattr(module, "variance_epsilon", None)
        fields, rows = {"width": x.shape[-1], "eps": eps, "one_plus_weight": found[1]}, x[..., 0].numel() / TOKENS
        is_inner = re.search(r"(attn|attention|mixer)\.", call.path)
        name = prefix_of(call.path) + call.path.rpartition(".")[2] if is_inner else op
        yield ModelPart(call.path, op, fields, name, rows, split=("rows",) if is_inner and rows > 1 else ())

    def _activation(self, call: ModuleCall) -> Iterator[ModelPart]:
        if len(call.args) > 1:
            self._leave(call.path, "activation")
            return
        x, parent = call.args[0], _parent(call.path)
        beside = (each for each in self._run.calls if each.kind == "product" and _parent(each.path) == parent)
        columns = sum(each.args[1].shape[-1] for each in beside if product(each.path).name.endswith("up_proj"))
        yield from self._gated(call.path, call.module, x.shape[-1], columns, x[..., 0].numel() / TOKENS)

    def _gated(self, path: str, function: Any, width: int, columns: int, rows: float) -> Iterator[ModelPart]:
        name = "gpt_oss" if function is None and self._config.model_type == "gpt_oss" else None
        if columns == 2 * width and (name := name or (function and activation_of(function))):
            fields = {"width": width, "activation": name, "gate": "interleaved" if name == "gpt_oss" else "first"}
            yield ModelPart(path, "gated_activation", fields, f"{prefix_of(path)}activation", rows, split=("width",))
        else:
            self._leave(path, "activation")

    def _topk(self, call: ModuleCall) -> None:
        if "Indexer" not in type(call.module).__name__:
            self._top_k.append(call)

    def _experts(self, call: ModuleCall) -> Iterator[ModelPart]:
        module, hidden = call.module, call.args[0].shape[-1]
        count, width = len(module.down_proj), module.down_proj[0].numel() // hidden
        up = sum(each[0].numel() for each in module.parameters() if each.ndim == 3) // hidden - width
        routing, self._top_k = self._top_k, []
        top_k = routing[-1].args[1] if routing else self._config.num_experts_per_tok
        yield from self._routing(call, routing, count)
        parts = [
            product(f"{call.path}.{'gate_up' if up > width else 'up'}_proj", n=up, k=hidden),
            *self._gated(call.path, getattr(module, "act_fn", None), width, up, 1),
            product(f"{call.path}.down_proj", n=hidden, k=width),
        ]
        yield from routed(parts, count, top_k)

    def _routing(self, call: ModuleCall, choices: list[ModuleCall], count: int) -> Iterator[ModelPart]:
        if not choices or "softplus" in choices[-1].details["after"] or choices[-1].args[0].shape[-1] != count:
            self._leave(call.path, "routing")
            return
        last, groups = choices[-1], {}
        if len(choices) > 1 and choices[-2].args[0].shape[-1] > 1:
            groups = {"expert_groups": choices[-2].args[0].shape[-1], "top_groups": choices[-2].args[1]}
        fields = {"num_experts": count, "top_k": last.args[1], **groups}
        fields["scoring"] = "sigmoid" if "sigmoid" in last.details["after"] else "softmax"
        block = self._run.model.get_submodule(_parent(call.path))  # the bias may be the router's, or lie beside it
        fields["bias"] = any("correction_bias" in name for name in (*last.module.state_dict(), *block.state_dict()))
        fields["renormalize"] = bool(getattr(self._config, "norm_topk_prob", True))
        fields["routed_scale"] = getattr(self._config, "routed_scaling_factor", None)
        yield ModelPart(last.path, "moe_routing", fields, "routing")

    def _attention(self, call: ModuleCall) -> Iterator[ModelPart]:
        (q, k, v), module, options = call.args, call.module, call.details
        fields = {"num_heads": q.shape[1], "num_kv_heads": k.shape[1], "head_dim": q.shape[3]}
        fields |= {"head_dim_v": v.shape[3] if v.shape[3] != q.shape[3] else None, "window": options["window"]}
        fields |= {"softcap": options.get("softcap"), "sinks": options.get("s_aux") is not None or None}
        if getattr(module, "kv_lora_rank", None):
            fields |= {"kv_lora_rank": module.kv_lora_rank, "rope_dim": module.qk_rope_head_dim}
        if hasattr(module, "compressor"):
            fields["compress"] = getattr(module.compressor, "compress_rate", 1)
            fields["top_k"] = self._config.index_topk if getattr(module.compressor, "indexer", None) else None
            self._left_out.append("the pooling of its compressors")
        # A layer without an indexer of its own may use the choice of an earlier one.
        is_sparse = getattr(module, "indexer", None) or getattr(self._config, "index_topk", None)
        if options["window"] and options["window"] == getattr(self._config, "attention_chunk_size", None):
            self._left_out += [] if options.get("sliding_window") else ["chunked attention (the cases have a window)"]
        yield ModelPart(
            call.path,
            "attention",
            fields,
            split=HEADS,
            doubt=SPARSE if is_sparse and "compress" not in fields else None,
        )

    def _indexer(self, call: ModuleCall) -> Iterator[ModelPart]:
        if not hasattr(self._config, "index_n_heads"):
            self._leave(call.path, "indexer")
            return
        fields = {"num_heads": self._config.index_n_heads, "head_dim": self._config.index_head_dim}
        fields["top_k"] = getattr(self._config, "index_topk", None)
        yield ModelPart(call.path, "paged_mqa_logits", fields | {"compress": getattr(call.module, "compress_rate", 1)})

    def _rope(self, call: ModuleCall) -> Iterator[ModelPart]:
        if len(call.args) == 3 and not call.args[2].is_complex():
            self._leave(call.path, "RoPE on one tensor")
            return
        (q, k), (turned, style) = call.args[:2], rotation_of(call.details["function"], call.args)
        fields = {name: each[..., 0].numel() // TOKENS for name, each in zip(HEADS, (q, k), strict=True)}
        fields |= {"head_dim": q.shape[-1], "rotary_dim": turned if turned < q.shape[-1] else None, "style": style}
        fields["theta"], prefix = self._rope_parameter("rope_theta", call.module), prefix_of(f"{call.path}.")
        yield ModelPart(call.path, "rope", fields, f"{prefix}rope", split=() if prefix else HEADS)

    def _rope_parameter(self, name: str, module: Any = None) -> Any:
        given = getattr(self._config, "rope_parameters", None) or {}
        kinds, index = getattr(self._config, "layer_types", None), getattr(module, "layer_idx", None)
        return (given.get(kinds[index]) or given if kinds and index is not None else given).get(name)

    def _convolution(self, call: ModuleCall) -> Iterator[ModelPart]:
        weight = call.args[1]
        if weight.ndim != 3 or weight.shape[1] != 1:
            self._leave(call.path, "convolution")
            return
        fields = {"channels": weight.shape[0], "taps": weight.shape[2]}
        yield ModelPart(call.path, "causal_conv1d", fields, "conv1d", split=("channels",))

    def _gated_delta_rule(self, call: ModuleCall) -> Iterator[ModelPart]:
        q, _, v = call.args[:3]
        fields = {"num_heads": v.shape[2], "head_dim": q.shape[3], "head_dim_v": v.shape[3]}
        yield ModelPart(call.path, call.kind, fields, call.kind, split=("num_heads",))

    def _selective_scan(self, call: ModuleCall) -> Iterator[ModelPart]:
        fields = dict(zip(("channels", "state_size"), call.module.A_log.shape, strict=True))
        yield ModelPart(call.path, call.kind, fields, call.kind, split=("channels",))


def _parent(path: str) -> str:
    return path.rpartition(".")[0]


def _fused(parts: list[ModelPart]) -> Iterator[ModelPart]:
    """Engines make one product of the queries, keys and values, and one of the gate and the up projection."""

    def key(part: ModelPart) -> object:
        is_fusable = part.op == "gemm" and part.name.endswith(("qkv_proj", "up_proj")) and not part.experts
        return (_parent(part.path), "up_" in part.name, part.fields["k"], part.rows) if is_fusable else id(part)

    groups: dict[object, list[ModelPart]] = {}
    for part in parts:
        groups.setdefault(key(part), []).append(part)
    for first, *others in groups.values():
        if others:
            name = max((part.name for part in (first, *others)), key=len)
            columns = sum(part.fields["n"] for part in (first, *others))
            first = replace(first, name=name, fields=first.fields | {"n": columns})
        elif (own := first.path.rpartition(".")[2]) in ("q_proj", "gate_proj") and first.op == "gemm":
            first = replace(first, name=prefix_of(first.path) + own)
        yield first


def _with_kv_heads(parts: list[ModelPart]) -> Iterator[ModelPart]:
    attention = {part.path: part.fields for part in parts if part.op == "attention"}
    for part in parts:
        if part.name == "qkv_proj" and (sizes := attention.get(_parent(part.path))):
            columns = sizes["num_kv_heads"] * (sizes["head_dim"] + (sizes["head_dim_v"] or sizes["head_dim"]))
            part = replace(part, kv_heads=sizes["num_kv_heads"], kv_columns=columns)
        yield part


def serve() -> None:
    """Answers each line, a config, with a line."""
    # transformers would import these to replace its own functions, which are the ones to be read.
    sys.modules.update(dict.fromkeys(KERNEL_LIBRARIES))  # type: ignore[arg-type]
    for line in sys.stdin:
        signal.alarm(MOST_SECONDS)
        with contextlib.redirect_stdout(sys.stderr):
            answer = read_layers(json.loads(line))
        signal.alarm(0)
        print(msgspec.json.encode(answer).decode(), flush=True)
