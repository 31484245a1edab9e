"""Our sweeper beside Hydra's own."""

import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from hydra.utils import get_class
from omegaconf import OmegaConf

from runner.cli.run import _parser
from runner.core.host import BUNDLED
from runner.launchers.hydra_app import hydra_for, sweep

pytestmark = pytest.mark.slow

ROOT = """
defaults:
  - _self_
  - tuning: null
  - override hydra/sweeper: matrix
  - override hydra/launcher: pool
dtype: bf16
seed: 0
kernel: default
precision: []
options: {tile: 16, stages: 2}
hydra: {sweeper: {params: PARAMS}}
"""
STOCK_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
KEYS = ("dtype", "seed", "kernel", "precision", "options")
SWEEPS = [
    "seed=1,2,3 dtype=fp16,fp32",
    "seed=range(1,10,4) options.tile=range(0.5,2,0.5)",
    "seed=range(3) options.tile=range(8,0,-4)",
    "seed=choice(3,1) options.tile=sort(4,1,2,reverse=true) options.stages=sort(range(3,0,-1))",
    "options.tile=int(1.5,2.5) options.stages=float(range(1,3)) seed=tag(a,b,choice(1,2))",
    "precision=[tf32],[fp8,tf32],[] options.tile=[1,[2,3]],null",
    "+options.new=1,2 ++options.tile=3,4 ++options.other=true",
    "~options.tile seed=1,2",
    "~options.tile=16 \"options.stages='a,b','c d',1e-3\"",
    "options={tile:1},{stages:5}",
    "tuning=glob(*) seed=1,2",
    "tuning=glob(*,exclude=sm*) options.tile=7",
    "seed=1,2 dtype=fp16,fp32 seed=3,4",
    "options.tile=${seed} seed=1,2",
]


@pytest.mark.parametrize("params", ["null", "{seed: '5,6', options.stages: 'range(2)'}"])
@pytest.mark.parametrize("line", SWEEPS)
def test_the_same_jobs_as_hydras_own(tmp_path, line, params):
    (tmp_path / "root.yaml").write_text(ROOT.replace("PARAMS", params))
    (tmp_path / "tuning").mkdir()
    for name, tile in (("small", 1), ("large", 99), ("huge", 999)):
        (tmp_path / "tuning" / f"{name}.yaml").write_text(f"# @package _global_\noptions: {{tile: {tile}}}")
    words = shlex.split(line)
    flags = _parser().parse_intermixed_args(["-m", "--config-name", "root", *words])
    flags.folders = [tmp_path]
    with hydra_for(flags) as hydra:
        ours = sweep(hydra, flags, lambda points, *_: [{key: point[key] for key in KEYS} for point in points])
        root = hydra.compose_config("root", [], RunMode.MULTIRUN)
        arguments = [*(f"{key}={value}" for key, value in (root.hydra.sweeper.params or {}).items()), *words]
        parsed = OverridesParser.create(hydra.config_loader).parse_overrides(arguments)
        [batch] = get_class(STOCK_SWEEPER).split_arguments(parsed, None)
        configs = [hydra.config_loader.load_sweep_config(root, overrides) for overrides in batch]
    assert ours == [OmegaConf.to_container(OmegaConf.masked_copy(each, list(KEYS))) for each in configs]


def test_a_glob_of_cases_gives_every_file(cli):
    names = [record["case"] for record in cli("-m", "+case=glob(*,exclude=dsv4*)", "task=plan").latest]
    files = [*(BUNDLED / "case").iterdir(), *(BUNDLED / "op").iterdir()]  # an op's example is a case too
    assert names == sorted(path.stem for path in files if not path.stem.startswith(("dsv4", "_")))


@pytest.mark.parametrize(
    "words",
    [
        ["+case=gemm", "seed=range(0,1000000000000)"],
        ["+case=gemm", "seed=range(1000)", "case.m=range(1,1001)", "dtype=fp16,bf16"],
        ["+suite=smoke", "seed=range(100000)"],
        ["+case=gemm", "seed=1,2,3", "max_jobs=2"],
    ],
)
def test_a_sweep_that_is_too_large_is_refused_before_it_is_expanded(cli, tmp_path, words):
    result = cli("-m", *words)
    assert result.status == 2 and "raise max_jobs=" in result.err and not (tmp_path / "outputs").exists()
