import pytest

from runner.cli import main
from runner.report.comparison import Comparison
from runner.store.results import from_dict
from tests.made_up import record, store


def compared(old, new):
    return Comparison(list(map(from_dict, old)), list(map(from_dict, new)), 0.05)


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(old, new, *words):
        status = main(["compare", str(store(tmp_path / "old", old)), str(store(tmp_path / "new", new)), *words])
        return status, *capsys.readouterr()

    return compare


@pytest.mark.parametrize(
    ("new", "verdict", "status"),
    [
        (record(1.1), "slower", 1),
        (record(1.04), "same", 0),
        (record(0.9), "faster", 0),
        (record(0.95, scatter=0.3), "undecided", 0),
        (record(2, samples=2), "undecided", 0),
        (record(status="crash"), "stopped passing", 1),
        (record(status="unsupported"), "stopped passing", 1),
        (record(status="fail", known=True), "known failure", 0),
        (record(1.1, task="perf", case="renamed"), "slower", 1),
    ],
)
def test_verdicts(compare, new, verdict, status):
    found, out, _ = compare([record(1, seed_of_samples=1)], [new])
    assert found == status and out.endswith(f"At a threshold of 5%: 1 {verdict}\n")


def test_an_old_failure_is_no_regression(compare):
    old = [record(status="fail", m=m) for m in (1, 2)]
    status, out, _ = compare(old, [record(status="fail", m=1), record(m=2)])
    assert status == 0 and "1 still not passing, 1 now passes" in out


@pytest.mark.parametrize(("threshold", "status"), [("15%", 0), ("15", 0), ("0.15", 0), ("8%", 1), ("-1", 2), ("x", 2)])
def test_the_threshold(compare, threshold, status):
    assert compare([record(1)], [record(1.1)], f"--threshold={threshold}")[0] == status


def test_jobs_are_matched_by_what_ran_and_the_rest_are_listed(compare):
    old = [record(m, m=m) for m in (1, 2, 3)]
    status, out, _ = compare(old, [record(m, m=m) for m in (4, 3, 2)])
    assert status == 0 and "2 same" in out and "only in the old run:\n  m=1" in out and "new run:\n  m=4" in out


def test_a_large_slowdown_of_most_calls_is_one():
    new = record()
    new["perf"]["samples_ms"] = [1, 5, 5, 5, 5] * 30
    assert compared([record()], [new]).regressed


@pytest.mark.parametrize(
    ("host", "wobble", "ms", "verdict"),
    [(1.4, 1.1, 1.3, "undecided"), (1.4, 1.1, 2, "slower"), (1.4, 1.001, 1.1, "slower"), (1, 1.1, 1.3, "slower")],
)
def test_a_change_that_the_machine_explains_is_undecided(compare, host, wobble, ms, verdict):
    old, new = record(1), record(ms)
    for each, own, pace in ((old, 1, 1), (new, ms, host)):
        each["perf"]["pace"] = {"kernel": [own, own, own * wobble], "one_thread": [pace, pace, pace * 1.1]}
    _, out, err = compare([old], [new])
    assert out.endswith(f"1 {verdict}\n") and ("own speed varied" in err) == (verdict == "undecided")


def test_warm_is_never_held_against_cold():
    warm, cold, cold_again = record(1, id="a"), record(9, id="b"), record(9, id="c")
    cold["perf"]["cache"] = cold_again["perf"]["cache"] = "cold"
    assert [compared(old, [cold_again]).pairs[0].verdict for old in ([warm, cold], [warm])] == [
        "same",
        "undecided",
    ]


def test_a_gate_that_compared_nothing_is_not_green(compare):
    status, _, err = compare([record(m=1)], [record(m=2)])
    assert status == 3 and "no job in common" in err


def test_other_devices_and_versions_are_warned_of(compare):
    _, _, err = compare([record()], [record(env={"device": "another", "torch": "3.0", "git_commit": "abc"})])
    assert "device differs" in err and "torch differs: 2.0 then, 3.0 now" in err and "abc" not in err


def test_noise_raises_no_alarm_and_hides_no_slowdown():
    def verdicts(ms):
        pairs = (
            ([record(1, scatter=0.03, seed_of_samples=seed)], [record(ms, scatter=0.03, seed_of_samples=-seed - 500)])
            for seed in range(200)
        )
        return [compared(old, new).pairs[0].verdict for old, new in pairs]

    assert not {"slower", "faster"} & set(verdicts(1)) and verdicts(1.1).count("slower") >= 195
