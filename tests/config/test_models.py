import json
import os
import shlex

import pytest

from runner.reading.library import Library
from tests.model_weights import ONE_STEP_SUITE

pytestmark = pytest.mark.usefixtures("in_empty_folder")

PLAIN = {"hidden_size": 2048, "num_attention_heads": 16}


def heads(job):
    return tuple(job["case"][name] for name in ("num_heads", "num_kv_heads", "head_dim"))


def test_a_model_split_four_ways_is_planned(cli):
    [record] = cli("+case=qwen3_b256", "+model=qwen3_8b", "tp=4", "task=plan").records
    assert (record["status"], record["shape"]["num_heads"], record["shape"]["num_kv_heads"]) == ("planned", 8, 2)
    assert (record["model"], record["tp"]) == ("qwen3_8b", 4)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("+model=Qwen3-235B-A22B tp=4", (16, 1, 128)),
        ("+model=qwen3_8b tp=16", (2, 1, 128)),
        ("+model=qwen3_0.6b case.head_dim=32", (16, 8, 32)),
        ("model=gpt_oss_20b", (64, 8, 64)),
    ],
)
def test_heads_are_split_and_the_command_line_wins(jobs, words, expected):
    assert heads(jobs("+case=paged_decode", *words.split())[0]) == expected


@pytest.mark.parametrize(
    ("case", "model", "expected"),
    [
        ("attention", "gpt_oss_120b", {"num_heads": 32, "window": 128}),
        ("paged_mla", "deepseek_v3", {"num_heads": 64, "kv_lora_rank": 512, "rope_dim": 64}),
        ("grouped_gemm", "mixtral_8x7b", {"num_groups": 8, "k": 4096, "n": 7168, "m": 128}),
        ("paged_mqa_logits", "deepseek_v3_2", {"num_heads": 64, "head_dim": 128}),
    ],
)
def test_each_op_takes_its_own_part(jobs, case, model, expected):
    assert jobs(f"+case={case}", f"+model={model}", "tp=2")[0]["case"].items() >= expected.items()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "expected", "window"),
    [
        (PLAIN, (16, 16, 128), None),
        (PLAIN | dict.fromkeys(("head_dim", "num_key_value_heads", "sliding_window")), (16, 16, 128), None),
        ({"text_config": PLAIN | {"head_dim": 64}, "vision_config": PLAIN, "hidden_size": 1}, (16, 16, 64), None),
        ({"n_head": 12, "n_embd": 768, "n_inner": None}, (12, 12, 64), None),
        ({"n_head": 48, "n_embd": 6144, "multi_query": True}, (48, 1, 128), None),
        ({"d_model": 6144, "n_heads": 48, "attn_config": {"kv_n_heads": 8}}, (48, 8, 128), None),
        (PLAIN | {"num_attention_groups": 1}, (16, 1, 128), None),
        (PLAIN | {"sliding_window": 8192, "max_position_embeddings": 4096}, (16, 16, 128), None),
        ({"text_config": {"model_type": "mistral"}}, (32, 8, 128), None),
        (PLAIN | {"sliding_window": 4096, "num_key_value_heads": "4"}, (16, 4, 128), 4096),
        (PLAIN | {"sliding_window": 4096, "use_sliding_window": False}, (16, 16, 128), None),
        (PLAIN | {"sliding_window": 4096, "layer_types": ["full_attention"]}, (16, 16, 128), None),
        (PLAIN | {"sliding_window": 0, "_name_or_path": "${oc.env:NOWHERE}"}, (16, 16, 128), None),
        ({"text_config": PLAIN | {"model_type": "gemma3_text", "sliding_window": 1024}}, (16, 16, 256), 1024),
    ],
)
def test_what_real_configs_do(jobs, write, config, expected, window):
    write("my modèle/config.json", json.dumps(config, indent=1).encode("utf-8-sig"))
    [job], [same] = (jobs("+case=attention", f"+model=my modèle{end}") for end in ("", "/config.json"))
    assert (heads(job), job["case"].get("window"), job["model"]) == (expected, window, "my modèle") and job == same


@pytest.mark.network
@pytest.mark.extra("huggingface_hub")
@pytest.mark.parametrize(
    ("name", "expected", "up"),
    [
        ("openai-community/gpt2", (12, 12, 64), ("up_proj", 3072, 768)),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", (9, 3, 64), ("gate_up_proj", 3072, 576)),
        ("google/flan-t5-small", (6, 6, 64), ("gate_up_proj", 2048, 512)),
        ("distilbert/distilbert-base-uncased", (12, 12, 64), ("up_proj", 3072, 768)),
    ],
)
def test_configs_from_the_hub(jobs, name, expected, up):
    if os.environ.get("HF_HUB_OFFLINE"):
        pytest.skip("HF_HUB_OFFLINE is set")
    found = jobs("+suite=model", f"+model=hf:{name}")
    assert heads(found[0]) == expected and up in [tuple(map(job["case"].get, ("name", "n", "k"))) for job in found]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("+case=attention +model=qwen3_8b tp=3", "tp=3 does not divide the 32 heads"),
        ("+suite=model +model=qwen3_8b tp=64", "tp=64 does not divide"),
        ("+case=attention +model=odd.json tp=2", "neither split nor replicate the 3 KV heads"),
        ("+case=attention +model=qwen3_8b tp=0", "at least 1"),
        ("+case=attention +model=qwen3_9b", "Did you mean 'qwen3_8b'"),
        ("+case=attention tp=2", "add +model="),
        ("+case=gemm +model=qwen3_8b", "use +suite=model"),
        ("+case=paged_mla +model=qwen3_8b", "no latent attention"),
        ("+case=grouped_gemm +model=qwen3_8b", "no experts"),
        ("+suite=model", "needs a model"),
        ("+case=attention +model=.", "config.json' does not exist"),
    ],
)
def test_what_cannot_be_is_refused(refusal, write, words, said):
    write("odd.json", '{"num_attention_heads": 12, "num_key_value_heads": 3, "head_dim": 64}')
    assert said in refusal(*words.split())


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"n_head": 4,\n"n_head": 8}', 'duplicate key "n_head"'),
        ('{"n_head": 4,\n', "line 2: broken JSON"),
        ("[" * 100_000, "nested more than 32 deep"),
        ("[]", "must be a mapping"),
        ('{"n_embd": 64}', "no num_attention_heads"),
        ('{"n_head": 5, "n_embd": 64}', "no head_dim"),
        ('{"n_head": "${oc.env:HOME}"}', "not '${oc.env:HOME}'"),
    ],
    ids=range(7),
)
def test_a_bad_config_names_the_cause(refusal, write, content, said):
    write("c.json", content)
    message = refusal("+case=attention", "+model=c.json")
    assert "c.json" in message and said in message


def test_nothing_is_guessed_or_passed_over_in_silence(cli, refusal, write):
    write("c.json", json.dumps(PLAIN | {"kv_share_factor": 4}))
    assert "kv_share_factor may bear on the shapes" in cli("+case=attention", "+model=c.json", "task=plan").err
    write("c.json", json.dumps(PLAIN))
    assert "no intermediate_size" in refusal("+suite=model", "+model=c.json")


def test_a_whole_model(jobs):
    cases = {job["case"]["name"]: job["case"] for job in jobs("+suite=model", "+model=qwen3_8b", "tp=2")}
    assert heads({"case": cases["decode"]}) == heads({"case": cases["prefill"]}) == (16, 4, 128)
    assert {name: (case["k"], case["n"]) for name, case in cases.items() if case["op"] == "gemm"} == {
        "qkv_proj": (4096, 3072),
        "o_proj": (2048, 4096),
        "gate_up_proj": (4096, 12288),
        "down_proj": (6144, 4096),
        "lm_head": (4096, 75968),
    }
    cases = {job["case"]["name"]: job["case"] for job in jobs("+suite=model", "+model=deepseek_v3", "tp=8")}
    assert cases["decode"]["op"] == "paged_mla" and (cases["q_b_proj"]["k"], cases["q_b_proj"]["n"]) == (1536, 3072)
    assert [cases["experts_gate_up_proj"][name] for name in ("m", "n", "k", "num_groups")] == [16384, 512, 7168, 256]


@pytest.mark.slow
def test_every_bundled_model_is_planned_and_an_impossible_split_is_a_row(cli, write):
    write("step.yaml", ONE_STEP_SUITE)
    records = cli("-m", "+suite=step.yaml", "+model=glob(*)", "tp=8,3", "task=plan").records
    assert {(each["tp"], each["status"]) for each in records} == {(8, "planned"), (3, "unsupported")}
    assert {each["model"] for each in records} == set(Library().names("model")) and len(Library().names("model")) == 12


def test_a_models_job_can_be_run_again_without_the_model(cli):
    [record] = cli("+case=attention", "+model=gpt_oss_20b", "tp=8", "task=plan").records
    assert cli(*shlex.split(record["rerun"])[3:]).records[0]["shape"] == record["shape"]
