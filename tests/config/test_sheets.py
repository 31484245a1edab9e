"""Sheets and YAML as people save them give the jobs of the clean file."""

import shlex

import openpyxl
import pytest

pytestmark = pytest.mark.usefixtures("in_empty_folder")

HEADER = "name,op,dtype,batch,num_heads,num_kv_heads,head_dim,block_size,context_len,q_len,kv_len,scale"
ROWS = ["größe,paged_decode,bf16,4,8,2,64,16,8192,,,0.125", "fill,attention,fp16,1,8,8,64,,,1024,16384,"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "a stated separator": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace("0.125", "0,125").replace("8192", "8192,0"),
    "a quoted decimal comma": CLEAN.replace("0.125", '"0,125"'),
    "padding": CLEAN.replace(",", " ,\u00a0 "),
    "cased headers": CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
    "cased values": CLEAN.replace("bf16", "BF16").replace("attention", "Attention"),
    "a title": "Nightly shapes, by batch,,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "a comment": CLEAN + "# more to come, soon\n",
    "a title with figures": "Shapes for Q3,2026,12\n" + CLEAN,
    "pandas' index": "\n".join(f"{number},{line}" for number, line in zip(("", 0, 1), CLEAN.splitlines(), strict=True)),
    "an empty trailing column": CLEAN.replace("\n", ",\n"),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "thousands": CLEAN.replace("8192", '"8,192"').replace("16384", "16\u202f384"),
    "thousands beside semicolons": SEMICOLONS.replace("8192", '"8,192"'),
    "whole floats": CLEAN.replace("8192", "8192.0").replace(",4,", ",4.00,"),
    "k": CLEAN.replace("8192", "8k").replace("16384", "16K").replace("1024", "1 k"),
    "numbers kept as text": CLEAN.replace("8192", "'8192"),
    "neighbours' names": CLEAN.replace("num_kv_heads", "kv_head_num")
    .replace("batch", "batch_size")
    .replace("block_size", "page_size")
    .replace("q_len", "qo_len"),
    "one length for both ops": CLEAN.replace("context_len,q_len,kv_len", "kv_seq,q_len")
    .replace("8192,,,", "8192,,")
    .replace(",,,1024,16384", ",,16384,1024"),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_sheet_saved_another_way_gives_the_same_jobs(jobs, write, form):
    write("s.csv", CLEAN)
    write("mes données/s é.TSV", FORMS[form])
    clean = jobs("+suite=s.csv")
    assert jobs("+suite=mes données/s é.TSV") == clean
    assert [(job["case"]["name"], job["case"].get("context_len"), job["case"].get("scale")) for job in clean] == [
        ("größe", 8192, 0.125),
        ("fill", None, None),
    ]


def test_yaml_takes_the_same_spellings(jobs, write):
    common = "op: paged_decode, dtype: bf16, num_heads: 8, head_dim: 64"
    write("a/s.yaml", f"- {{{common}, batch: 4, num_kv_heads: 2, block_size: 16, context_len: 8192}}")
    write("b/s.yml", f"- {{{common}, Batch_Size: '4', kv_head_num: \"2\", page_size: 16.0, kv_seq: 8k}}")
    assert jobs("+suite=b/s.yml") == jobs("+suite=a/s.yaml")


def test_the_command_line_gives_the_op_and_wins(jobs, write):
    write("s.csv", "M,N,K,options.tile\n1,2,3,1k\n4,5,6,\n")
    found = jobs("+suite=s.csv", "case.op=gemm", "dtype=fp16", "case.n=1k")
    assert [(job["case"]["name"], job["case"]["m"], job["case"]["n"], job["options"]) for job in found] == [
        ("s_1", 1, 1024, {"tile": 1024}),
        ("s_2", 4, 1024, {}),
    ]


@pytest.mark.parametrize("cell", ['"[300, 0, 1k, 17]"', "300 0 1024 17", '"300,0,1024,17"'])
def test_a_cell_can_hold_a_list(jobs, write, cell):
    write("s.csv", CLEAN.replace("8192", cell))
    assert jobs("+suite=s.csv")[0]["case"]["context_len"] == [300, 0, 1024, 17]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN.replace("head_dim", "head_dm"), "line 1: unknown column 'head_dm'. Did you mean 'head_dim'"),
        (CLEAN.replace("scale", "Batch"), "line 1: duplicate column"),
        (CLEAN.replace("scale", "batch_size"), "line 2: duplicate key: 'batch' and 'batch_size'"),
        (CLEAN.replace("batch", "bs"), "line 2: 'bs' could mean batch or block_size"),
        (CLEAN.replace("8192", "8.192"), "line 2: context_len '8.192' is ambiguous"),
        (SEMICOLONS.replace("8192", "8,000"), "line 2: context_len '8,000' is ambiguous"),
        (CLEAN.replace("0.125", '"1,250"'), "line 2: scale '1,250' is ambiguous"),
        (CLEAN.replace("8192", '"128,256,512,640"'), "'128,256,512,640' is ambiguous"),
        (CLEAN.replace("8192", '"[1,024,8,8]"'), "has 1,024 in a list"),
        (CLEAN.replace("8192", "1.05E+06"), "may have rounded"),
        (CLEAN.replace("8192", '"8,19"'), "line 2: context_len must be a whole number"),
        (CLEAN.replace("8192", "8,192"), "line 2: '0.125' is in column 13, which has no header"),
        (CLEAN.replace("64,,,", "64,16,,"), "line 3: unknown field 'block_size' for op attention"),
        (CLEAN.replace("1024", ""), "line 3: op attention also needs q_len"),
        (CLEAN.replace(",8,2,", ",8,3,"), "line 2: num_heads (8) is not divisible"),
        (CLEAN.replace("fill", '"fill'), "line 3: a quote is never closed"),
        (ROWS[0] + "\n" + CLEAN, "line 1: this looks like a case"),
        (CLEAN.replace("8192", "${oc.env:HOME}"), "not '${oc.env:HOME}'"),
        (CLEAN.replace("8192", "${case.batch}"), "not '${case.batch}'"),
        ("m,n,k,dtype\n1,2,3,bf16\n,2,3,bf16", "line 3: op gemm also needs m"),
        (HEADER, "lists no cases"),
        ("1,2,3\n", "no header"),
        (b"PK\x03\x04", "save it as CSV"),
        (CLEAN * 200_000, "larger than 32 MiB"),
        ("m,n,k\n" + "1,2,3\n" * 201_000, "more than 200,000 rows"),
    ],
    ids=lambda value: value[:30] if len(value) < 90 else "",
)
def test_a_bad_sheet_names_the_line_and_the_cause(refusal, write, content, said):
    write("s.csv", content)
    message = refusal("+suite=s.csv")
    assert "s.csv" in message and said in message


def test_text_in_a_cell_is_never_evaluated(cli, write, tmp_path):
    write("k.py", "def f(a, b, note):\n    raise KeyError(note)")
    write("s.csv", "name,op,dtype,m,n,k,options.note\n${oc.env:HOME},gemm,bf16,1,1,1,${oc.env:HOME}")
    [record] = cli("+suite=s.csv", "kernel=k.py:f").records
    assert record["case"] == record["options"]["note"] == "${oc.env:HOME}" and "${oc.env:HOME}" in record["reason"]
    [again] = cli(*shlex.split(record["rerun"])[3:]).records
    assert again["id"] == record["id"]


@pytest.mark.parametrize(
    ("content", "words", "expected"),
    [
        ("M,K,N,Bias\n1,2,3,True", "dtype=bf16", {"op": "gemm", "m": 1, "k": 2, "n": 3, "bias": True}),
        ("B,M,N,K\n5,1,2,3", "dtype=bf16", {"op": "gemm", "batch_count": 5}),
        (
            "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n1,2,3,False,torch.bfloat16,torch.float32,False,False",
            "ignore_columns=[scaleAB,bpreshuffle]",
            {"dtype": "bfloat16", "out_dtype": "float32"},
        ),
        ("gfx,cu_num,M,N,K,libtype,us\ngfx942,304,1,2,3,ck,1.5", "dtype=fp16 ignore_columns=unknown", {"k": 3}),
        ("token,model_dim,inter_dim,expert,topk\n1,64,32,8,2", "dtype=bf16", {"op": "fused_moe", "num_experts": 8}),
    ],
    ids=range(5),
)
def test_sheets_as_libraries_publish_them(jobs, write, content, words, expected):
    write("s.csv", content)
    [job] = jobs("+suite=s.csv", *words.split())
    assert job["case"].items() >= expected.items()


def test_one_message_names_every_unknown_column(refusal, write):
    write("s.csv", "gfx,cu_num,M,N,K,us\n1,2,3,4,5,6")
    assert "unknown columns 'gfx', 'cu_num', 'us'. To skip" in refusal("+suite=s.csv")


def test_a_workbook_gives_the_jobs_of_its_csv(jobs, refusal, write):
    book = openpyxl.Workbook()
    for line in CLEAN.splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell or None for cell in line.split(",")])
    book.create_sheet("Read me", 0).append(["Shapes of the nightly run"])
    book.save("s.xlsx")
    write("s.csv", CLEAN)
    assert jobs("+suite=s.xlsx") == jobs("+suite=s.csv")
    book.create_sheet("more").append(["m"])
    book.save("s.xlsx")
    assert "several sheets (Sheet, more)" in refusal("+suite=s.xlsx")
    write("s.xlsx", CLEAN)
    assert "no Excel workbook" in refusal("+suite=s.xlsx")


CRASHES_IN_A_PLAN = """
import os
from runner.core.kernel import kernel
f = kernel(limits=lambda shape: shape.m == 6 and os.abort())(lambda a, b: a @ b)
"""


def test_a_large_sheet_is_planned_in_few_requests_and_a_crash_costs_one_row(cli, write, monkeypatch):
    monkeypatch.setattr("runner.sweep.planning.JOBS_IN_A_REQUEST", 4)
    write("k.py", CRASHES_IN_A_PLAN)
    write("s.csv", "m,n,k\n" + "".join(f"{m},2,3\n" for m in range(1, 11)))
    run = cli("+suite=s.csv", "dtype=bf16", "task=plan", "kernel=k.py:f")
    assert run.statuses == ["planned"] * 5 + ["crash"] + ["planned"] * 4 and len(run.records) == 10
    assert [line.split()[:2] for line in run.out.splitlines() if line.startswith("s_9")] == [["s_9", "9"]]


def test_a_bias_may_be_given_as_its_length(jobs, refusal, write):
    write("s.csv", "M,K,N,Bias\n8,16,32,32\n8,16,48,")
    assert [job["case"].get("bias") for job in jobs("+suite=s.csv", "dtype=bf16")] == [True, None]
    write("s.csv", "M,K,N,Bias\n8,16,32,8")
    assert "bias must be true or false" in refusal("+suite=s.csv", "dtype=bf16")


@pytest.mark.parametrize(
    ("case", "field", "given", "meant"),
    [
        ("paged_decode", "kv_dtype", "float8_e4m3fn", "fp8"),
        ("scaled_gemm", "format", "torch.float8_e4m3fnuz", "fp8_fnuz"),
        ("quantize", "format", "torch.int8", "int8"),
    ],
)
def test_torchs_names_are_taken_for_a_format(jobs, case, field, given, meant):
    assert jobs(f"+case={case}", f"case.{field}={given}")[0]["case"][field] == meant
