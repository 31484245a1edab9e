"""From words and files to jobs. These run the command in this process, as far as `--cfg job`."""

import pytest

GEMM = "op: gemm\ndtype: bf16\nm: 8\nn: 16\nk: 32\n"


pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_a_sweep_is_the_product_of_its_axes(jobs):
    found = jobs("+case=qwen3_b256", "-m", "case.batch=range(1,3)", "dtype=half,bf16", "backend=cpu,ascend")
    assert [(job["case"]["batch"], job["dtype"], job["backend"]) for job in found] == [
        (batch, dtype, backend)
        for batch in (1, 2)
        for dtype in ("float16", "bfloat16")
        for backend in ("cpu", "ascend")
    ]
    assert found[1]["kernel"] == "npu_fused_infer_attention_score"


@pytest.mark.parametrize("word", ["case.scale=0.5", "+case.scale=0.5", "++case.scale=5e-1"])
def test_a_field_can_be_set_though_the_file_lacks_it(jobs, word):
    assert jobs("case=attention", word)[0]["case"]["scale"] == 0.5


def test_lists_deletions_interpolations_and_sweeper_params(jobs):
    [job] = jobs("+case=qwen3_b256", "case.batch=2", "case.context_len=[5,0]", "~case.max_model_len")
    assert job["case"]["context_len"] == [5, 0] and "max_model_len" not in job["case"]
    assert jobs("+case=gemm", "options.tile=${case.k}")[0]["options"] == {"tile": 256}
    assert jobs("+case=gemm", "case.n=${case.k}")[0]["case"]["n"] == 256
    assert [job["seed"] for job in jobs("-m", "+case=gemm", "+hydra.sweeper.params={seed:'3,4'}")] == [3, 4]


def test_globs(jobs):
    assert [job["case"]["name"] for job in jobs("-m", "+case=glob(g*mm)")] == ["gemm", "grouped_gemm"]
    assert [job["case"]["name"] for job in jobs("-m", "+case=glob(g*mm,exclude=gr*)")] == ["gemm"]


def test_a_users_folder_wins_and_can_inherit(jobs, write):
    write("mine/case/gemm.yaml", GEMM)
    write("mine/case/moe/wide.yml", "defaults: [gemm, _self_]\nn: 64\n")
    write("mine/case/007.yaml", GEMM)
    found = jobs("-m", "--config-dir", "mine", "+case=gemm,moe/wide,007")
    assert [(job["case"]["name"], job["case"]["m"], job["case"]["n"]) for job in found] == [
        ("gemm", 8, 16),
        ("moe/wide", 8, 64),
        ("007", 8, 16),
    ]


def test_a_users_own_config_group_is_composed(jobs, write):
    write("mine/nightly/quick.yaml", "# @package _global_\ncase: gemm\ntask: accuracy\n")
    [job] = jobs("--config-dir", "mine", "+nightly=quick", "case.m=3")
    assert (job["task"], job["case"]["m"]) == ("accuracy", 3)


@pytest.mark.parametrize("name", ["my shapes/é [v2].yaml", "a,b (1).yaml", "~/x=y.YAML", "glob(a).yaml", "it's.yaml"])
def test_paths_are_taken_as_typed(jobs, write, name, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(name.removeprefix("~/"), GEMM)
    assert jobs(f"+case={name}")[0]["case"]["name"] == name.rpartition("/")[2].rpartition(".")[0]


@pytest.mark.parametrize(
    "content",
    [
        GEMM.encode("utf-8-sig"),
        GEMM.encode("utf-16"),
        GEMM.replace("\n", "\r\n").encode(),
        ("# Größe\n" + GEMM).encode("cp1252"),
        GEMM.replace("8", '"8"').replace("32", "32.0").replace("bf16", "BF16").encode(),
        GEMM.replace("32", "032").encode(),
    ],
)
def test_a_case_file_saved_another_way_gives_the_same_job(jobs, write, content):
    write("clean/c.yaml", GEMM)
    write("other/c.yaml", content)
    assert jobs("+case=other/c.yaml") == jobs("+case=clean/c.yaml")


def test_a_suite_mixes_names_paths_and_fields(jobs, write):
    write("s/tiny.yaml", GEMM)
    write(
        "s/suite.yaml",
        "- attention\n- tiny.yaml\n- {name: tall, case: gemm, m: 999}\n- {op: gemm, dtype: fp32, m: 1, n: 2, k: 3}",
    )
    found = [job["case"] for job in jobs("+suite=s/suite.yaml", "case.k=7")]
    assert [(case["name"], case.get("m"), case.get("k")) for case in found] == [
        ("attention", None, None),
        ("tiny", 8, 7),
        ("tall", 999, 7),
        ("suite_4", 1, 7),
    ]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("+case=gemm bakend=cpu", "Did you mean 'backend'"),
        ("+cas=gemm", "Did you mean 'case'"),
        ("+case=gemm +option.tile=3", "Did you mean 'options'"),
        ("+case=attention batch=3", "Did you mean 'case.batch'"),
        ("+case=attention +case.bach=3", "Did you mean 'batch'"),
        ("+suite=smoke case.bach=3", "Did you mean 'batch'"),
        ("+case=qwen3_b265", "Did you mean 'qwen3_b256'"),
        ("+suite=smok", "Did you mean 'smoke'"),
        ("+case=gemm backend=asend", "Did you mean 'ascend'"),
        ("+case=gemm dtype=bfloat", "Did you mean 'bfloat16'"),
        ("+case=gemm kernel=tourch", "Did you mean 'torch'"),
        ("+case=gemm baseline=defalt", "Did you mean 'default'"),
        ("+case=gemm task=acuracy", "Did you mean 'accuracy'"),
        ("+case=gemm precision=half_score", "Did you mean 'half_scores'"),
        ("+case=gemm skip_checks=[nan_pading]", "Did you mean 'nan_padding'"),
        ("+case=gemm skip_checks=[random]", "cannot be waived"),
        ("-m +case=glob(zz*)", "matches nothing"),
        ("-m +case=gemm case.m=range(3,3)", "gives no values"),
        ("-m +case=gemm case.m=range(1,2000) case.n=range(1,2000)", "the limit is 1,000,000"),
        ("+case=attention case.num_heads=5", "num_heads (5) is not divisible by num_kv_heads (2)"),
        ("-m +case=attention case.num_heads=5,7", "not divisible"),
        ("-m +case=gemm case.m=4,-4", "m must be a whole number of at least 1, not -4"),
        ("+case=gemm case.m=2.5", "not 2.5"),
        ("+case=gemm case.m=true", "not True"),
        ("+case=attention case.scale=nan", "finite"),
        ("+case=attention case.causal=maybe", "true or false"),
        ("+case=qwen3_b256 case.context_len=40000", "exceeds max_model_len"),
        ("+case=paged_decode case.context_len=[1,2]", "lists 2 lengths, but batch is 4"),
        ("+case=paged_decode case.num_blocks=3", "need 76 pages"),
        ("+case=grouped_gemm case.group_sizes=[1,2,3,4]", "sum to 10, but m is 128"),
        ("+case=gemm case.m=${case.nothing}", "case.nothing"),
        ("+case=gemm kernel=nowhere.py:f", "'nowhere.py' does not exist"),
        ("+case=gemm kernel=nowhere.py", "must name a function"),
        ("+case=nowhere.yaml", "'nowhere.yaml' does not exist"),
        ("+case=gemm --config-dir nowhere", "nowhere does not exist"),
        ("+case=gemm case.m=1,2", "add -m"),
        ("-m +case=gemm timeout=1,2", "cannot be swept"),
        ("+case=gemm case.m=[1", "cannot read"),
        ("+case=gemm extra", "key=value"),
        ("+case=gemm --nonsense", "--nonsense"),
        ("+case=gemm hydra.nonsense=1", "nonsense"),
        ("+case=attention task=hunt hunt.fix=[head_dm]", "Did you mean 'head_dim'"),
        ("+case=gemm task=hunt hunt.second=3", "Did you mean 'hunt.seconds'"),
        ("+case=gemm task=hunt hunt.seconds=0", "must be positive"),
        ("+case=gemm task=hunt hunt.min.m=9 hunt.max.m=3", "is above"),
        ("dtype=bf16", "no case is given"),
        ("reprot", "Did you mean 'report'"),
    ],
)
def test_a_bad_command_names_the_culprit(refusal, words, said):
    assert said in refusal(*words.split())


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("op: gemm\nm: [1\n", "line 3: broken YAML"),
        (GEMM + "m: 9\n", "line 6: broken YAML: duplicate key m"),
        (GEMM + "strides: true\n", "Did you mean 'strided'"),
        (GEMM.replace("op: gemm", "op: gem"), "Did you mean 'gemm'"),
        (GEMM.replace("k: 32\n", ""), "also needs k"),
        (GEMM.replace("32", "1:30"), "not '1:30'"),
        (GEMM.replace("32", "'8.192'"), "is ambiguous"),
        ("", "must be a mapping"),
        ("m: 1\n", "op is missing"),
        ("defaults: [c.yaml]\n", "inherits from itself"),
        ("op: !!python/object/apply:os.getpid []\n", "broken YAML"),
        ("[" * 99, "nested more than 32 deep"),
    ],
)
def test_a_bad_file_names_itself_and_the_cause(refusal, write, content, said):
    write("c.yaml", content)
    message = refusal("+case=c.yaml")
    assert "c.yaml" in message and said in message


def test_an_impossible_file_is_refused_even_in_a_sweep(refusal, write):
    write("c.yaml", "defaults: [attention]\nnum_heads: 5\n")
    assert "not divisible" in refusal("-m", "+case=gemm,c.yaml")
