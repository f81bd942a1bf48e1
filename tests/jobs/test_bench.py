"""`bench`, as a user meets it. No test depends on how long anything takes: where times matter, they are scripted."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import edgewise
from edgewise import Builder, ops
from edgewise.benchmark import attribution, roofline, timing, workloads
from edgewise.benchmark.other_runtimes import RUNTIMES
from edgewise.benchmark.reference_loops import HostSpeed
from edgewise.benchmark.roofline import Roofline
from edgewise.benchmark.timing import Burst, Profile, Span, Timed
from edgewise.engine import NodeTime
from edgewise.engine.lowering.groups import Fused
from edgewise.graph import Node
from edgewise.jobs import bench as job

from support.browser import needs_browser, rendered
from support.runtimes import assert_agree, inputs_for

LIMITS = Roofline(1, flops=1e9, integer_ops=2e9, bandwidth=1e8, cache_bandwidths=((2**14, 1e9),))
STEADY = HostSpeed(1, 1, 1, 1)


def network(*, planted=False):
    rng, net = np.random.default_rng(0), Builder()
    x = net.layer(ops.Conv(), net.input((1, 8, 8, 4)), rng.normal(0, 0.2, (8, 3, 3, 4)))
    x = net.apply(ops.Add(), x, net.layer(ops.Conv(), x, rng.normal(0, 0.3, (8, 1, 1, 8))))
    x = net.apply(ops.MaxPool(size=(3, 3), stride=(1, 1), padding="same"), x) if planted else x
    x = net.apply(ops.Reshape(), x, np.array([1, 512], np.int32))
    return net.model(net.layer(ops.Dense(), x, rng.normal(0, 0.05, (3, 512))))


@pytest.fixture(autouse=True)
def files(tmp_path):
    edgewise.save(network(), tmp_path / "net.tflite")
    edgewise.save(network(planted=True), tmp_path / "planted.tflite")


@pytest.fixture
def scripted(monkeypatch):
    """Everything runs, but each step that does work is said to take 1 ms times `scale`, on a steady machine."""
    script = {"scale": 1.0, "sittings": 0}

    def time_rounds(contenders, _take_pace, runs):
        script["sittings"] += 1
        steps = [step._replace(seconds=1e-3 * script["scale"] * bool(step.seconds)) for step in contenders[0].profile()]
        seconds = sum(step.seconds for step in steps)
        rounds = [Burst([Span(2 * i * seconds, seconds)], [Profile(0, steps)], STEADY) for i in range(runs or 6)]
        return [rounds for _ in contenders]

    monkeypatch.setattr(job, "time_rounds", time_rounds)
    monkeypatch.setattr(job, "host_roofline", lambda _: LIMITS)
    return script


def test_the_report_has_percentiles_memory_and_every_operator(command):
    status, out, _ = command("bench net.tflite --runs 7 --threads 1 --json")
    report = json.loads(out)
    assert (status, report["runs"], report["is_slower"], report["recording"]["format_version"]) == (0, 7, None, 1)
    assert 0 < report["min_ms"] <= report["p10_ms"] <= report["median_ms"] <= report["p90_ms"] <= report["p99_ms"]
    assert report["peak_resident_bytes"] > report["memory_bytes"] > network().parameter_bytes
    assert [each["index"] for each in report["operators"]] == [0, 1, 2, 3, 4]
    assert sum(each["macs"] for each in report["operators"]) == 64 * 8 * 36 + 64 * 64 + 3 * 512
    Path("base.json").write_text(out, encoding="utf-16")  # as PowerShell saves it
    assert "the baseline's time" in command("bench net.tflite --runs 6 --threads 1 --against base.json").out


def test_a_fused_step_is_timed_once_and_names_its_operators(scripted):
    result = edgewise.bench(network(), runs=1)
    first, second, add, reshape, dense = result.operators
    assert (add.ms, add.fused_into, reshape.ms, reshape.fused_into) == (0, 1, 0, None)
    assert 2 in second.includes
    assert sum(each.ms for each in result.operators) == pytest.approx(result.median_ms)
    assert (first.limited_by, first.limit_share) == ("compute", pytest.approx(2 * 64 * 8 * 36 / 1e9 / 1e-3))
    assert (dense.limited_by, dense.limit_share) == ("memory", pytest.approx(4 * (512 * 4 + 3 + 3) / 1e9 / 1e-3))


def test_a_profile_shares_out_a_step_of_several_layers_by_their_work(tmp_path):
    graph = edgewise.load(tmp_path / "net.tflite").graph
    inner = Node(Fused(tuple(graph.nodes[1:3]), (), ()), (), (), origin=graph.nodes[1].origin)
    step = Node(Fused((graph.nodes[0], inner), (), ()), (), (), origin=graph.nodes[1].origin)
    rows = attribution.operator_times(graph, [Burst([], [Profile(0, [NodeTime(step, 0.011, True)])], STEADY)], LIMITS)
    assert [(each.ms, each.fused_into) for each in rows[:3]] == [(0, 1), (11, None), (0, 1)]
    assert attribution.apportioned(graph, rows) == pytest.approx([9, 2, 0, 0, 0])


def test_the_profile_and_the_trace_hold_what_was_measured(command, scripted):
    assert command("bench net.tflite --runs 4 --profile-out p.csv --trace t.json").status == 0
    table = np.genfromtxt("p.csv", delimiter=",", names=True)
    assert (table["index"].tolist(), table["ms"].tolist()) == ([0, 1, 2, 3, 4], [1, 1, 0, 0, 1])
    spans = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    steps = [(event["name"], event["ts"], event["dur"]) for event in spans if event["tid"] == 1]
    assert steps == [("CONV_2D", 0, 1000), ("CONV_2D + ADD", 1000, 1000), ("FULLY_CONNECTED", 2000, 1000)]
    assert [event["dur"] for event in spans if event["name"] == "run"] == [3000] * 4


def test_a_planted_operator_fails_the_comparison_and_is_named(command, scripted):
    assert command("bench net.tflite --save base.json").status == 0
    status, out, _ = command("bench net.tflite --against base.json")
    assert (status, out.partition(":")[0]) == (0, "No slowdown found")
    assert "The model, the runtime and the host are unchanged." in out
    assert scripted["sittings"] == job.MAX_SITTINGS + 1
    status, out, _ = command("bench planted.tflite --against base.json")
    assert (status, out.partition(" the baseline")[0]) == (1, "Slower: edgewise takes 1.33x")
    assert re.search(r"3 +MAX_POOL_2D .* \+1.0000 ms +a new step", out)
    assert re.search(r"model +operators +5 +6", out)
    assert command("bench planted.tflite --against base.json --tolerance 50%").status == 0


def test_a_slower_version_and_another_host_are_named(command, scripted, monkeypatch):
    command("bench net.tflite --save base.json")
    saved = json.loads(Path("base.json").read_text())
    saved["series"][0]["software"]["edgewise"] = "0.0.1"
    Path("base.json").write_text(json.dumps(saved))
    scripted["scale"] = 2.8
    monkeypatch.setenv("MKL_NUM_THREADS", "77")
    status, out, _ = command("bench net.tflite --against base.json")
    assert status == 1
    assert "The slowdown is general: the typical operator takes 2.80x its time." in out
    assert re.search(r"runtime +edgewise +0.0.1 ", out) and re.search(r"host +MKL_NUM_THREADS .* 77", out)


def test_an_unclear_comparison_measures_on_and_then_says_so(scripted):
    before = edgewise.bench(network())
    scripted["scale"] = 1.12
    result = edgewise.bench(network(), against=before)
    assert (result.comparisons[0].verdict, result.is_slower) == ("unclear", False)
    assert scripted["sittings"] == 1 + job.MAX_SITTINGS


def test_runtimes_take_turns_and_each_gets_the_runs_asked_for(monkeypatch):
    monkeypatch.setattr(timing, "COLD_START_SECONDS", 0)
    calls = []
    contenders = [Timed(lambda name=name: calls.append(name)) for name in "ab"]
    bursts = timing.time_rounds(contenders, lambda: calls.append("pace") or STEADY, 50)
    assert [sum(len(burst.runs) for burst in own) for own in bursts] == [50, 50]
    assert [name for name, _ in itertools.groupby(calls)] == ["a", "b", "pace", *["a", "pace", "b", "pace"] * 24]


@pytest.mark.parametrize("name", RUNTIMES)
def test_another_runtime_is_timed_on_the_same_computation(name, tmp_path):
    pytest.importorskip(RUNTIMES[name].package.replace("-", "_"))
    model = edgewise.load(tmp_path / "net.tflite")
    workload = workloads.on_other_runtime(name, model, model.source, inputs := inputs_for(model), 1)
    assert_agree(workload.contender.run(), ops.interpret(model.graph, inputs))
    assert workload.is_converted == (name == "onnxruntime")


def test_a_training_step_is_timed_forward_and_backward(command):
    report = json.loads(command("bench net.tflite --train --batch-size 2 --layers last:1 --runs 1 --json").out)
    *frozen, dense = report["operators"]
    assert (report["batch_size"], report["recording"]["task"]) == (2, "training")
    assert 0 < dense["backward_ms"] < dense["ms"]
    assert not any(each["backward_ms"] for each in frozen)


@needs_browser
def test_the_page_plots_every_operator_and_keeps_names_as_text(command, scripted):
    command("bench net.tflite --runtime litert --save base.json")
    Path("planted.tflite").rename("<img src=x>.tflite")
    command("bench '<img src=x>.tflite' --runtime litert --against base.json --html page.html")
    page = rendered(Path("page.html"))
    assert page.count("<rect") == 6 and page.count("Slower</span>") == 2
    assert "<img" not in page and "&lt;img src=x&gt;.tflite" in page


def damaged(path, value):
    def edit(saved):
        holder = saved
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value
        return json.dumps(saved)

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda saved: json.dumps(saved)[:200], "it is truncated"),
        (lambda _: "[1]", "not a saved benchmark"),
        (lambda _: "[" * 100_000, "not JSON"),
        (damaged(["format_version"], 2), "its format is 2, but this edgewise reads 1"),
        (damaged(["task"], "training"), "times of training; add --train"),
        (damaged(["series"], []), "no times for edgewise's engine"),
        (damaged(["series", 0, "ms", 0], float("nan")), "is damaged"),
        (damaged(["series", 0, "paces", 0, 0], 0), "is damaged"),
        (damaged(["series", 0, "operator_ms", 1], [1]), "differ in length"),
        (damaged(["layers"], []), "differ in length"),
    ],
)
def test_a_bad_baseline_is_refused_before_anything_is_timed(command, scripted, edit, message):
    command("bench net.tflite --runs 6 --save base.json")
    Path("base.json").write_text(edit(json.loads(Path("base.json").read_text())))
    status, out, err = command("bench net.tflite --against base.json")
    assert (status, out, scripted["sittings"]) == (2, "", 1)
    assert err.startswith("edgewise: base.json: ") and message in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--runtime tvm", "no runtime 'tvm'; choose from litert, onnxruntime"),
        ("--runtime litert --train", "drop --runtime litert or --train"),
        ("--batch-size 4", "add --train"),
        ("--train --batch-size 0", "batch size cannot be 0"),
        ("--train --profile-out p.csv", "needs inference times"),
        ("--tolerance 5%", "add --against"),
        ("--against b.json --tolerance 0.05", "not a percentage"),
        ("--against b.json --tolerance nan%", "tolerance cannot be"),
        ("--against b.json", "b.json: no such file"),
        ("--runs 2 --save b.json", "at least 6 runs"),
        ("--save net.tflite", "would replace an input"),
        ("--against planted.tflite --html planted.tflite", "would replace an input"),
        ("--trace out --html ./out", "two outputs"),
        ("--save b.json --html nowhere/page.html", "does not exist"),
    ],
)
def test_flags_that_make_no_sense_are_refused_and_nothing_is_written(command, flags, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = command(f"bench net.tflite {flags}")
    assert (status, out) == (2, "") and message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_limits_are_measured_once_and_only_ever_raised(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEWISE_CACHE_DIR", str(tmp_path / "cache"))
    later = Roofline(1, flops=3e9, integer_ops=1e9, bandwidth=1e7, cache_bandwidths=((2**14, 2e9),))
    readings = iter([LIMITS, later])
    monkeypatch.setattr(roofline, "_measure", lambda _: next(readings))
    assert [roofline.host_roofline(1), roofline.host_roofline(1), roofline.measure_roofline(1)] == [
        LIMITS,
        LIMITS,
        later,
    ]
    assert roofline.host_roofline(1) == Roofline(1, 3e9, 2e9, 1e8, ((2**14, 2e9),))
    assert [LIMITS.bandwidth_for(size) for size in (1, 2**20, 2**27)] == [1e9, 1e9, 1e8]


def test_a_manifest_is_timed_as_a_pipeline_and_takes_no_flag_of_a_models(command):
    assert command("split net.tflite -t rp2040 -n 2 -o parts").status == 0
    assert len(json.loads(command("bench parts --runs 2 --runtime litert --json").out)["stages"]) == 2
    assert len(edgewise.bench("parts/manifest.json", runs=2).stages) == 2
    assert "--save is for one model" in command("bench parts --save base.json").err
    with pytest.raises(edgewise.EdgewiseError, match="`train` is for one model"):
        edgewise.bench("parts", train=True)
