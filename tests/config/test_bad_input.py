"""Wrong types, huge values and odd paths get one short line and exit status 2."""

import json
import random
import shlex

import pytest

from runner.reading.files import read_text

pytestmark = pytest.mark.usefixtures("in_empty_folder")

GEMM = "op: gemm\ndtype: bf16\nn: 16\nk: 32\n"
LONG = "a" * 300
ALIASED = f"[&a {'x' * 2**20}{', *a' * 5000}]"
DEEP_BY_ALIASES = "[&a0 1" + "".join(f", &a{n + 1} [[[[*a{n}]]]]" for n in range(500)) + "]"
BAD_VALUES = {
    "!!binary aGk=": "the tag !!binary is not supported",
    "!!set {a}": "the tag !!set is not supported",
    "!mine 1": "the tag !mine is not supported",
    "!!bool x": "cannot read 'x' as !!bool",
    '!!float ""': "cannot read '' as !!float",
    "!!int [1]": "expected a scalar",
    "!!map x": "needs a mapping",
    "{[1]: 2}": "a key must be text",
    '"~\\0"': "NUL",
    "9" * 5000: "as !!int",
    "&a [*a]": "an alias is inside",
    ALIASED: "16 MiB of text",
    DEEP_BY_ALIASES: "nested more than 32 deep",
}


def short(value):
    return ascii(value)[:30]


@pytest.mark.parametrize("value", BAD_VALUES, ids=short)
def test_a_bad_yaml_value_names_its_line(refusal, write, value):
    write("c.yaml", f"{GEMM}m: {value}\n")
    message = refusal("+case=c.yaml")
    assert "c.yaml, line 5" in message and BAD_VALUES[value] in message and len(message) < 300


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"seed: {ALIASED}", "16 MiB of text"),
        (f"seed: [&a [{'1,' * 900}]{', *a' * 1000}]", "at most 128 KiB"),
        ("seed: !!bool x", "cannot read 'x'"),
        ("options: 3", "options takes names"),
        ("1: 2", "unknown key '1'"),
        ("max_jobs: ${nothing}", "nothing"),
        ("hydra: {sweeper: {params: [1]}}", "params"),
    ],
    ids=short,
)
def test_a_bad_root_config(refusal, write, content, said):
    write("mine/root.yaml", f"defaults: [config, _self_]\n{content}")
    assert said in refusal("--config-dir", "mine", "--config-name", "root", "+case=gemm")


@pytest.mark.parametrize(
    ("file", "content", "word", "said"),
    [
        ("c.yaml", f"defaults: [{LONG}]", "+case=c.yaml", "unknown case 'aaa"),
        ("c.yaml", "op:\xa0gemm\nm: 1", "+case=c.yaml", "no-break space"),
        ("c.yaml", GEMM + "m: ${.k}" + "a" * 2**20, "+case=c.yaml", "at most 128 KiB"),
        ("c.yaml", "op: gemm\0", "+case=c.yaml", "NUL bytes"),
        ("c.yaml", GEMM + 'm: "1\\n2\\n3"', "+case=c.yaml", "not '1\\n2\\n3'"),
        ("s.yaml", "- {case: gemm, options: {1: 2, a: 3}}", "+suite=s.yaml", "'1' cannot be an option"),
        ("backend/b.yaml", "{_target_: a.B, faults: [1]}", "+case=gemm", "faults: expected `str | null`"),
        ("m.json", "[" * 40 + "]" * 40, "+model=m.json", "nested more than 32 deep"),
    ],
    ids=short,
)
def test_a_bad_file(refusal, write, file, content, word, said):
    write(file, content)
    assert said in refusal("--config-dir", ".", "+case=gemm", word)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("case.m=" + "[" * 2000, "nested more than 32 deep"),
        ("options.t=" + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("case.m=" + "9" * 5000, "5000 digits"),
        ("options={1:2,a:3}", "'1' cannot be an option"),
        ("-m suite=choice([1],[2])", "unknown suite"),
        ("hydra.launcher=null", "Hydra cannot use this config"),
        (f"--config-dir {LONG}", "does not exist"),
        (f"known={LONG}", "does not exist"),
        ("known=x.a**b", "does not exist"),
        ("known=loop", "not a regular file"),
    ],
    ids=short,
)
def test_a_bad_word(refusal, tmp_path, words, said):
    (tmp_path / "loop").symlink_to("loop")
    message = refusal("+case=gemm", *words.split())
    assert said in message and len(message) < 600


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "cp1252"]
)
def test_short_files_are_decoded_right(tmp_path, encoding):
    for word in ("größe", "€", "ÉÈ", "µs", "“x”", "8\u00a0192"):
        for text in (f"- {word}\n", f"name: {word}", f"name,m,n,k\n{word},1,2,3\n"):
            (tmp_path / "file").write_bytes(text.encode(encoding))
            assert read_text(tmp_path / "file") == text


def test_a_rerun_command_gives_the_same_options_and_name(cli, write, jobs):
    pieces, draw = [*"\\\\\\'\"{}[]$, \né=:", "${", "${case.m}", "???", "null", "1"], random.Random(0)
    texts = [r"\${case.m}", r"\\${case.m}", "${" * 20, ""]
    texts += ["".join(draw.choices(pieces, k=draw.randint(1, 6))) for _ in range(200)]
    options = {"texts": texts, "one": texts[0], "table": {"a b:c": texts[1], "1": [1e-05, None, True]}}
    write("k.py", "def f(a, b, texts, one, table): ...")
    write("s.yaml", json.dumps([{"case": "gemm", "name": texts[0], "options": options}]).replace("1e-05", "1.0e-5"))
    [record] = cli("+suite=s.yaml", "kernel=k.py:f", "task=accuracy").records
    [again] = jobs(*shlex.split(record["rerun"])[3:])
    assert again["options"] == record["options"] == options and again["case"]["name"] == texts[0]


def test_options_that_no_command_can_spell_still_run(cli, write):
    given = [{"t": {"é": 1}}, {"t": [{"it's": 1}]}, {"t": {"a": {"1e3": 1}}}, {"größe": 1}, {"t": 1, "not-taken": 1}]
    write("k.py", "def f(a, b, t=None, größe=None): ...")
    write("s.yaml", json.dumps([{"case": "gemm", "options": options} for options in given]))
    *unspelt, spelt = cli("+suite=s.yaml", "kernel=k.py:f", "task=accuracy").latest
    assert [(record["options"], record["rerun"]) for record in unspelt] == [(options, None) for options in given[:-1]]
    assert "options.t=1" in spelt["rerun"]


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "cp1251"])
def test_a_comment_may_be_in_any_code_page(write, jobs, encoding):
    write("c.yaml", "# 行列積、丂Ѓ\n".encode(encoding, "ignore") + f"{GEMM}m: 8".encode())
    assert jobs("+case=c.yaml")[0]["case"]["m"] == 8
