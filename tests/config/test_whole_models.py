"""+suite=model: what a model's own code gives, in its formats and on its share of the devices."""

import json
from collections import Counter

import pytest

from runner.importers.models.config_keys import ConfigKeys
from runner.importers.models.key_parts import KNOWN, parts_from_keys
from runner.importers.models.parts import without_doubts
from runner.importers.models.quantisation import quantised
from tests.model_weights import ONE_STEP, ONE_STEP_SUITE, built, in_cases

pytestmark = pytest.mark.usefixtures("in_empty_folder")

SMALL = {"hidden_size": 256, "num_attention_heads": 8, "num_hidden_layers": 2, "vocab_size": 512, "pad_token_id": 0}
DENSE = SMALL | {"intermediate_size": 384, "num_key_value_heads": 2}
EXPERTS = DENSE | {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
LATENT = EXPERTS | {"num_key_value_heads": 8, "n_routed_experts": 16, "first_k_dense_replace": 1, "q_lora_rank": 96}
FAMILIES = {
    **dict.fromkeys(("gpt2", "gpt_neox", "gpt_bigcode", "opt", "bloom", "falcon", "mamba"), SMALL),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi", "phi3"), DENSE),
    **dict.fromkeys(("olmo2", "cohere", "granite", "starcoder2", "glm4", "stablelm"), DENSE),
    "gptj": SMALL | {"rotary_dim": 16},
    **dict.fromkeys(("mixtral", "gpt_oss"), DENSE | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    **dict.fromkeys(("qwen2_moe", "qwen3_moe", "olmoe"), EXPERTS | {"num_experts": 4}),
    "qwen3_next": EXPERTS | {"num_experts": 4, "num_hidden_layers": 4, "head_dim": 64},
    "deepseek_v3": LATENT | {"n_group": 4, "topk_group": 2},
    "glm4_moe": EXPERTS | {"n_routed_experts": 8},
}


@pytest.fixture
def cases(jobs, write):
    """The cases of one decode step, by name."""

    def cases(family, *words, **changes):
        write("m.json", json.dumps(config(family) | changes))
        write("step.yaml", ONE_STEP_SUITE)
        return {job["case"]["name"]: job["case"] for job in jobs("+suite=step.yaml", "+model=m.json", *words)}

    return cases


def config(family):
    return FAMILIES[family] | {"model_type": family}


def sizes(case, *names):
    return tuple(case.get(name) for name in names)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cases_hold_every_weight_that_transformers_builds(reader, family):
    parts = reader.read(config(family))
    assert not isinstance(parts, str), parts
    assert in_cases(parts) == built(config(family))


@pytest.mark.parametrize("family", KNOWN)
def test_the_keys_of_a_known_family_give_what_its_code_gives(reader, family):
    values = config(family) | {"head_dim": 32, "rms_norm_eps": 1e-5, "rope_theta": 1e4, "sliding_window": None}

    def calls(parts):
        found = Counter()
        for case in ONE_STEP.cases("model", parts, None):
            fields = case.layers[0].fields.items()
            found[frozenset(each for each in fields if each[1] not in (False, "silu", "first", "neox", "softmax"))] += (
                case.occurrence.calls
            )
        return found

    assert calls(parts_from_keys(ConfigKeys(values).model(family), "")) == calls(reader.read(values))


def test_a_gated_query_and_linear_attention_are_read(cases):
    found = cases("qwen3_next")
    assert found["qkv_proj"]["n"] == (2 * 8 + 2 * 2) * 64 and found["gated_delta_rule"]["num_heads"] == 32
    assert found["rope"]["rotary_dim"] == 16 and found["rms_norm"]["one_plus_weight"]


def test_conventions_come_from_calling_the_code(cases):
    assert cases("glm4")["rope"]["style"] == "interleaved" and cases("llama")["rope"]["style"] == "neox"
    found = cases("gemma2")
    assert found["activation"]["activation"] == "gelu_tanh" and found["decode"]["softcap"] == 50


def test_sinks_and_mxfp4_experts_are_in_the_cases(cases):
    found = cases("gpt_oss", quantization_config={"quant_method": "mxfp4"})
    assert found["decode"]["sinks"] and found["decode_window"]["window"] == 128
    assert sizes(found["experts_down_proj"], "op", "packing") == ("w4a16_gemm", "mxfp4")
    assert found["o_proj"]["op"] == "gemm" and "experts_down_proj_input" not in found


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, {"packing": "awq", "group_size": 64}),
        ({"quant_method": "gptq", "bits": 4}, {"op": "w4a16_gemm", "packing": "gptq_v1"}),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, {"format": "fp8", "granularity": "block"}),
        ({"quant_algo": "NVFP4"}, {"format": "nvfp4"}),
        ({"quant_method": "fp8", "ignored_layers": ["o_proj"]}, {"op": "gemm"}),
        ({"quant_method": "fp8", "ignore": ["re:.*o_proj"]}, {"op": "gemm"}),
    ],
)
def test_projections_are_in_the_configs_format(cases, given, expected):
    found = cases("llama", quantization_config=given)
    assert found["o_proj"].items() >= expected.items() and found["lm_head"]["op"] == "gemm"


@pytest.mark.parametrize("given", [{"quant_method": "hqq"}, {"quant_method": "awq", "bits": 3}, "fp8", [1]])
def test_another_format_is_named_as_left_out(reader, given):
    found = without_doubts(quantised(reader.read(config("llama")), {"quantization_config": given}))
    assert "down_proj (no op has weights in" in found.left_out[0]
    assert [part.name for part in found.parts if "n" in part.fields] == ["lm_head"]


@pytest.mark.parametrize(
    ("config_name", "name"), [("m/config.json", "m/hf_quant_config.json"), ("m_config.json", "m_hf_quant_config.json")]
)
def test_the_formats_may_lie_beside_the_config(jobs, write, config_name, name):
    layers = {
        **{f"model.language_model.layers.{layer}.self_attn.q_proj": {"quant_algo": "FP8"} for layer in (0, 1)},
        **{f"model.layers.{layer}.block_sparse_moe.experts.3.w2": {"quant_algo": "W4A16_NVFP4"} for layer in (0, 1)},
        "model.layers.1.self_attn.o_proj": {"quant_algo": "NVFP4"},
        "lm_head": {"quant_algo": "MXFP8"},
    }
    write(name, json.dumps({"quantization": {"kv_cache_quant_algo": "FP8", "quantized_layers": layers}}))
    write(config_name, json.dumps(config("mixtral")))
    write("step.yaml", ONE_STEP_SUITE)
    cases = [job["case"] for job in jobs("+suite=step.yaml", f"+model={config_name}")]
    assert {(each["name"], each.get("format") or each.get("packing")) for each in cases if "n" in each} == {
        ("qkv_proj", "fp8"),
        ("o_proj", None),
        ("o_proj", "nvfp4"),
        ("router", None),
        ("experts_gate_up_proj", None),
        ("experts_down_proj", "nvfp4"),
    }
    assert next(each for each in cases if each["name"] == "decode")["kv_dtype"] == "fp8"


def test_a_case_whose_size_may_be_wrong_is_left_out_and_named(cli, write):
    sparse = {"dense_intermediate_size": 1536, "first_k_dense_replace": 1, "sparse_attention_config": {"blocks": 16}}
    write("m.json", json.dumps(config("qwen3_moe") | sparse | {"model_type": "ours"}))
    write("step.yaml", ONE_STEP_SUITE)
    run = cli("+suite=step.yaml", "+model=m.json", "task=plan")
    cases = {record["case"]: record["shape"] for record in run.records}
    assert cases["down_proj"]["k"] == 1536 and "decode" not in cases
    assert "attention (sparse_attention_config may change the sizes" in " ".join(run.out.split())


def test_one_case_gets_the_sizes_that_the_suite_has(jobs, write):
    write(
        "m.json", json.dumps({"model_type": "gemma2", "num_hidden_layers": 2})
    )  # its sizes are transformers' defaults
    [job] = jobs("+case=paged_decode", "+model=m.json", "tp=2")
    assert sizes(job["case"], "num_heads", "num_kv_heads", "head_dim") == (4, 2, 256)


def test_experts_are_sliced_by_tp_and_shared_out_by_ep(cases):
    whole, sliced, shared = (cases("mixtral", *words.split()) for words in ("", "tp=2", "tp=2 ep=2"))
    found = [sizes(each["experts_gate_up_proj"], "num_groups", "m", "n") for each in (whole, sliced, shared)]
    assert found == [(4, 2, 768), (4, 2, 384), (2, 1, 768)]
    assert sizes(shared["qkv_proj"], "n", "k") == (192, 256) and shared["router"]["n"] == 4


def test_an_unknown_family_says_what_it_cannot_account_for(cli, write):
    marker = "import pathlib; pathlib.Path('ran').touch()"
    write("m/code.py", marker)
    write("m/config.json", json.dumps(DENSE | {"model_type": "ours", "auto_map": {"AutoConfig": "code.Config"}}))
    run = cli("+suite=model", "+model=m", "task=plan")
    said = " ".join(run.out.split())
    assert "does not know the model_type ours" in said and "whatever else sets it apart from Llama" in said
    assert not (run.folder.parent.parent / "ran").exists()
