"""Checks other projects' implementations as kernels of our ops, which tests that the references agree with them.

pip install --no-deps --target FOLDER transformers 'tokenizers<0.24' safetensors regex tqdm torchao vllm
python -m tests.benchmarks.llm_ops_peers FOLDER

transformers and torchao are imported. Of vLLM, the plain functions and Triton kernels are read from its files.

Here or in the tests, each of the 19 references agrees with at least one of torch, transformers, torchao, NumPy,
vLLM's packing and Triton kernels, Liger and fla. NVFP4 is compared without the probes of tiny or zero blocks.
"""

import ast
import os
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy
import torch

from tests.jobs import run_job

CHECKS = []


def peer(op, source, **fields):
    def mark(function):
        CHECKS.append((op, source, fields, function.__name__))
        return function

    return mark


def model(name):
    return import_module(f"transformers.models.{name}.modeling_{name}")


def of_vllm(file, *names):
    """Its functions, without the imports of its file, which need a GPU."""
    path = Path(os.environ["PEERS"], "vllm", file)
    found = [node for node in ast.parse(path.read_text()).body if getattr(node, "name", "") in names]
    scope = {"torch": torch, "numpy": numpy}
    exec(compile(ast.Module(found, []), path, "exec"), scope)
    return SimpleNamespace(**scope)


@peer("rms_norm", "transformers, Llama")
def llama_norm(x, weight, eps):
    return model("llama").LlamaRMSNorm.forward(SimpleNamespace(weight=weight, variance_epsilon=eps), x)


@peer("rms_norm", "transformers, Gemma", one_plus_weight=True)
def gemma_norm(x, weight, eps):
    return torch.func.functional_call(model("gemma").GemmaRMSNorm(len(weight), eps), {"weight": weight}, x)


@peer("gated_activation", "transformers, gpt-oss", activation="gpt_oss", gate="interleaved")
def gpt_oss_gate(x):
    return model("gpt_oss").GptOssExperts._apply_gate(SimpleNamespace(alpha=1.702, limit=7.0), x)


@peer("rope", "transformers, GPT-J", style="interleaved", max_position=4096)
def gpt_j_rope(q, k, positions, max_position):
    sin, cos = model("gptj").create_sinusoidal_positions(max_position, q.shape[-1])[positions][None].chunk(2, -1)
    return [model("gptj").apply_rotary_pos_emb(x[None], sin, cos)[0].to(x.dtype) for x in (q, k)]


@peer(
    "moe_routing",
    "transformers, DeepSeek-V3",
    scoring="sigmoid",
    bias=True,
    expert_groups=4,
    top_groups=2,
    routed_scale=2.5,
)
def deepseek_router(logits, bias, top_k, expert_groups, top_groups, routed_scale):
    count = logits.shape[1]
    router = SimpleNamespace(
        hidden_dim=count,
        weight=torch.eye(count),
        e_score_correction_bias=bias,
        num_group=expert_groups,
        num_experts=count,
        topk_group=top_groups,
        top_k=top_k,
        norm_topk_prob=True,
        routed_scaling_factor=routed_scale,
    )
    _, weights, ids = model("deepseek_v3").DeepseekV3TopkRouter.forward(router, logits)
    return weights, ids.int()


@peer("fused_moe", "transformers, Mixtral")
def mixtral_experts(x, w1, w2, weights, ids):
    config = model("mixtral").MixtralConfig(
        hidden_size=x.shape[1], intermediate_size=w2.shape[2], num_local_experts=len(w1)
    )
    experts = model("mixtral").MixtralExperts(config)
    return torch.func.functional_call(experts, {"gate_up_proj": w1, "down_proj": w2}, (x, ids.long(), weights))


@peer("causal_conv1d", "transformers, Mamba")
def mamba_convolution(x, weight, bias, initial_state):
    return model("mamba").causal_conv1d_update(x, state := initial_state.clone(), weight, bias, "silu"), state


@peer("gated_delta_rule", "transformers, Qwen3-Next")
def qwen3_next_rule(q, k, v, g, beta, initial_state):
    return model("qwen3_next").torch_recurrent_gated_delta_rule(q, k, v, g, beta, initial_state.clone(), True)


@peer("selective_scan", "transformers, Mamba", dtype="float32")
def mamba_scan(u, delta, A, B, C, D, z, delta_bias, initial_state):
    """It takes no state. The scan is linear, so a first token for each index of the state puts that index in."""
    size, count = A.shape[1], u.shape[2]
    step = torch.full((len(u), len(A), size), -20.0)
    firsts = {
        "u": initial_state / torch.nn.functional.softplus(step),
        "delta": step - delta_bias[:, None],
        "B": torch.eye(size).expand(len(u), -1, -1),
    }
    given = {"u": u, "delta": delta, "B": B, "C": C, "z": z}
    u, delta, B, C, z = (
        torch.cat([firsts.get(name, x.new_zeros(*x.shape[:2], size)), x], -1) for name, x in given.items()
    )
    out, state = model("mamba").mamba_selective_scan(u, delta, A, B, C, D, z, delta_bias, True, True)
    return out[..., -count:], state


@peer("attention", "transformers, gpt-oss", sinks=True, dtype="float32", q_len=9)
def gpt_oss_attention(q, k, v, scale, sinks):
    layer = SimpleNamespace(num_key_value_groups=q.shape[1] // k.shape[1], sinks=sinks, training=False)
    return model("gpt_oss").eager_attention_forward(layer, q, k, v, None, scale)[0].transpose(1, 2)


@peer("attention", "transformers, Gemma 2", softcap=2.0, dtype="float32", q_len=9)
def gemma_2_attention(q, k, v, scale, softcap):
    layer = SimpleNamespace(num_key_value_groups=q.shape[1] // k.shape[1], training=False)
    return (
        model("gemma2").eager_attention_forward(layer, q, k, v, None, scaling=scale, softcap=softcap)[0].transpose(1, 2)
    )


def of_torchao(module):
    return import_module(f"torchao.prototype.mx_formats.{module}")


@peer("quantize", "torchao", format="mxfp4")
def torchao_mxfp4(x):
    scale, q = of_torchao("mx_tensor").to_mx(x, torch.float4_e2m1fn_x2, 32)
    return q.view(torch.uint8), scale.view(torch.uint8)


@peer("quantize", "torchao", format="nvfp4", **{"@skip_checks": ["small_values", "zeros", "special_inputs", "needles"]})
def torchao_nvfp4(x, global_scale):
    """It raises a scale to e4m3's smallest normal number, where vLLM lets it reach 0. So tiny blocks are left out."""
    scale, q = of_torchao("nvfp4_tensor").nvfp4_quantize(x, 16, 1 / global_scale[0])
    return q.view(torch.uint8), scale


@peer("quantize", "torchao", least_amax=1e-12)
def torchao_fp8(x):
    from torchao.float8.float8_utils import amax_to_scale, to_fp8_saturated

    inverse = amax_to_scale(x.abs().amax(1, keepdim=True), torch.float8_e4m3fn)
    return to_fp8_saturated(x.float() * inverse, torch.float8_e4m3fn), 1 / inverse


@peer("scaled_gemm", "torchao", format="mxfp4")
def torchao_product(a, b, a_scale, b_scale, out_dtype):
    decode, scales = of_torchao("mx_tensor").to_dtype, [each.view(torch.float8_e8m0fnu) for each in (a_scale, b_scale)]
    a, b = (decode(*pair, torch.float4_e2m1fn_x2, 32, torch.float32) for pair in zip((a, b), scales, strict=True))
    return (a @ b.T).to(out_dtype)


@peer("w4a16_gemm", "vLLM's packing", packing="gptq")
@peer("w4a16_gemm", "vLLM's packing")
def vllm_packing(x, qweight, scales, qzeros, packing):
    """Its packer shows where each value goes, when it is given one value at a time."""
    file = "model_executor/layers/quantization/utils/quant_utils.py"
    vllm = of_vllm(file, "get_pack_factor", "pack_rows", "pack_cols", "awq_pack", "gptq_pack")

    def unpacked(words, pack, axis):
        places = [
            int(pack(one[None] if axis else one[:, None], 4, *((1, 8) if axis else (8, 1)))).bit_length() - 1
            for one in torch.eye(8).int()
        ]
        return torch.stack([words >> place & 15 for place in places], axis + 1).flatten(axis, axis + 1)

    q = unpacked(qweight, vllm.awq_pack, 1) if packing == "awq" else unpacked(qweight, vllm.gptq_pack, 0)
    zeros = unpacked(qzeros, vllm.awq_pack if packing == "awq" else vllm.pack_cols, 1)
    return (
        x.float() @ ((q.unflatten(0, (len(scales), -1)) - zeros[:, None]) * scales[:, None]).flatten(0, 1).float()
    ).to(x.dtype)


def triton_of_vllm(module):
    sys.path.insert(0, str(Path(__file__).with_name("triton_libraries_cases")))
    import_module("from_vllm")
    sys.modules["vllm.platforms"].current_platform.__dict__.update(
        is_device_capability_family=lambda *_: False, has_device_capability=lambda *_: True
    )
    quant = SimpleNamespace(FP8_DTYPE=torch.float8_e4m3fn, get_fp8_min_max=lambda: (-448, 448))
    sys.modules["vllm.model_executor.layers.quantization.utils.quant_utils"] = quant
    modes = SimpleNamespace(INT4_PER_TOKEN_HEAD=None)
    interface = SimpleNamespace(KVQuantMode=modes, is_quantized_kv_cache=lambda name: name.startswith("fp8"))
    sys.modules["vllm.v1.kv_cache_interface"] = interface
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    return import_module(f"vllm.v1.attention.ops.{module}")


@peer("merge_attention", "vLLM's Triton kernel", tokens=3, **{"@interpret": True})
def vllm_merge(a, a_lse, b, b_lse, out):
    lse = torch.empty(a_lse.T.shape)
    triton_of_vllm("triton_merge_attn_states").merge_attn_states(
        out, a, a_lse.T.contiguous(), b, b_lse.T.contiguous(), lse
    )
    return out, lse.T


@peer("kv_cache_write", "vLLM's Triton kernel", **{"@interpret": True})
def vllm_cache_write(k, v, k_cache, v_cache, slots):
    write = triton_of_vllm("triton_reshape_and_cache_flash").triton_reshape_and_cache_flash
    write(k, v, k_cache, v_cache, slots, "auto", torch.ones(1), torch.ones(1))


@peer("varlen_attention", "vLLM's Triton kernel", causal=True, **{"@interpret": True})
def vllm_prefill(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, causal, out):
    attend = triton_of_vllm("triton_prefill_attention").context_attention_fwd
    attend(q, k, v, out, cu_seqlens_q[:-1], cu_seqlens_q.diff(), len(q), causal, scale)


@peer("top_k", "NumPy")
def numpy_top_k(x, k):
    indices = torch.from_numpy(numpy.argsort(-x.float().numpy())[:, :k].copy())
    return x.gather(1, indices), indices


if __name__ == "__main__":
    os.environ["PEERS"], os.environ["TRITON_INTERPRET"] = sys.argv[1], "1"
    sys.path.append(sys.argv[1])
    for op, source, given, name in (each for each in CHECKS if sys.argv[2:] in ([], [each[0]])):
        keys = {key[1:]: value for key, value in given.items() if key[0] == "@"}
        fields = {key: value for key, value in given.items() if key[0] != "@"}
        record = run_job(op, fields, kernel=f"tests.benchmarks.llm_ops_peers:{name}", **keys)
        print(f"{op} {fields or ''} against {source}: {record['status']} {record['reason'] or ''}", flush=True)
