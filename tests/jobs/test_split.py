"""`split`, as a user meets it."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

import edgewise
from edgewise import EdgewiseError, ops
from edgewise.data.preprocessing import Preprocessing
from edgewise.formats.preprocessing import recorded, with_record
from edgewise.units import parse_ms, parse_rate

from support import shipping
from support.browser import needs_browser, rendered
from support.cases import Maker
from support.runtimes import REFERENCE_MODELS, inputs_for, micro, micro_accepts
from support.splits import assert_identical, chained, dense_chain, files_of, profile
from support.systems import posix_only


@pytest.fixture
def command(command):
    """Beside a network and its profile. Gives the status, and all that was printed."""
    dense_chain(Path("net.tflite"), skip=True)
    profile(Path("p.csv"), [1, 2, 9, 1, 1])

    def run(line):
        done = command(line)
        return done.status, done.out + done.err

    return run


BY_PROFILE = "split net.tflite --profile p.csv --link-bandwidth inf"


def int8_layers(path, widths, middle=None):
    m = Maker(0, "int8")
    x = m.input((1, widths[0]))
    for number, width in enumerate(widths[1:]):
        x = m.layer(ops.Dense(), x, (width, x.shape[1]))
        x = m.net.apply(middle, x) if middle and number == 0 else x
    edgewise.save(m.net.model(x), path)
    return path


def test_it_writes_says_what_it_proved_and_gives_a_command_that_works(command):
    status, out = command(f"{BY_PROFILE} -n 2 -o 'my parts'")
    assert status == 0 and out.startswith("Yes: net.tflite in 2 segments takes 11 ms in the slowest, and 8 ms less")
    assert "optimal over all 4 cuts of the graph" in out and "outputs identical" in out
    status, out = command(out.splitlines()[-1].strip().removeprefix("edgewise ") + " --runs 3")
    assert status == 0 and "inputs a second" in out and "net_segment_1_of_2.tflite" in out
    np.save("x.npy", np.ones((5, 8), np.float32))
    report = json.loads(command("run 'my parts' --input x.npy -o y.npz --json")[1])
    assert report["outputs"][0]["shape"] == [5, 8] and len(report["throughput"]["stages"]) == 2


def test_a_gap_that_cannot_be_met_exits_with_1_and_names_the_operator(command):
    status, out = command(f"{BY_PROFILE} --num_segments=2 --diff_threshold_ns=1000000 --output_dir parts")
    assert status == 1 and "has a gap of 8 ms, by the profile, which is over 1 ms" in out
    assert "operator 2 (FULLY_CONNECTED) takes 9 ms" in out and Path("parts/manifest.json").exists()
    assert command(f"{BY_PROFILE} -n 2 --max-gap 8ms")[0] == 0


def test_it_says_what_meeting_a_gap_has_cost(tmp_path):
    path, times = dense_chain(tmp_path / "net.tflite", [1, 1, 4, 1]), profile(tmp_path / "p.csv", [1, 2, 4])
    result = edgewise.split(path, "rp2040", 2, profile=times, link_bandwidth=4000, max_gap=2)  # a float takes 1 ms
    assert (result.unbounded_slowest_ms, result.slowest_ms, result.fastest_ms) == pytest.approx((8, 9, 8))


def test_bytes_that_cross_are_paid_for_at_both_ends_and_not_by_a_segment_that_they_skip(command):
    _, out = command("split net.tflite --profile p.csv --link-bandwidth 32kB/s --at layer2 --at layer0 --json")
    report = json.loads(out)  # each tensor takes 1 ms
    assert [each["latency_ms"] for each in report["segments"]] == pytest.approx([1 + 2, 11 + 2, 2 + 3])
    assert {"name": "layer0", "type": "float32 1x8", "bytes": 32, "source": 0, "reader": 2} in report["links"]


def test_without_a_number_it_compares_them_and_says_when_splitting_will_not_help(command):
    report = json.loads(command(f"{BY_PROFILE} -o parts --json")[1])
    assert [1000 / each["per_second"] for each in report["options"]] == pytest.approx([14, 11, 9, 9, 9])
    assert len(report["segments"]) == 3 and not Path("parts").exists()
    assert "splitting will not help" in (out := command("split net.tflite --profile p.csv --link-bandwidth 1kB/s")[1])
    profile(Path("p.csv"), [1, 2, 90, 1, 1])
    assert (
        "splitting will not help" in (out := command(BY_PROFILE)[1]) and "operator 2 (FULLY_CONNECTED) takes 90" in out
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-n 6", "net.tflite: its 5 operators can be cut in only 4 places"),
        ("-n 0", "choose from 1"),
        ("-n 3 -t rp2040 -t rp2350", "2 targets for 3 devices"),
        ("-n 1 --segments 2 -t rp2040", "only an Edge TPU"),
        ("-n 3 --segments 2", "idle"),
        ("--at layer9", "there is no tensor 'layer9'; did you mean"),
        ("--at x", "is an input or a constant"),
        ("--at layer1 --at layer1", "the same cut"),
        ("--max-gap 1ms", "add -n"),
        ("-n 2 --max-gap soon", "not a time"),
        ("-n 2 --link-bandwidth 10mb/s", "not a rate"),
        ("-n 2 -t edgetpu --measure", "--measure-with"),
        ("-n 2 --measure-with ./absent", "cannot run `./absent`"),
        pytest.param("-n 2 --measure-with false", "exited with 1", marks=posix_only),
        pytest.param("-n 2 --measure-with 'echo fast'", "make its last line the time", marks=posix_only),
        ("-n 2 --html net.tflite", "would replace an input"),
        ("-n 2 -o p.csv", "not a folder"),
        ("--mode spatial", "leave out"),
    ],
)
def test_bad_input_is_one_sentence_and_writes_nothing(command, flags, cause):
    status, out = command(f"{BY_PROFILE} -o parts {flags}")
    assert status == 2 and cause in out and out.count("\n") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["net.tflite", "p.csv"]


def test_a_folder_keeps_its_other_files_and_someone_elses_manifest(command):
    for _ in range(2):
        assert command(f"{BY_PROFILE} -n 2 -o .")[0] == 0
    assert len(list(Path().iterdir())) == 5
    Path("manifest.json").write_text('{"name": "my app"}')
    assert command(f"{BY_PROFILE} -n 2 -o .")[0] == 2 and "my app" in Path("manifest.json").read_text()


@posix_only
def test_a_command_times_the_real_segments_and_the_cut_moves_to_suit(tmp_path):
    path = dense_chain(tmp_path / "$(touch x); net.tflite", [8] * 7)
    script = """echo warming up
        if grep -aq layer0 "$1"; then n=8; else n=0; fi
        echo $((n + $(grep -ao "layer[0-9]" "$1" | wc -l)))ms"""
    even = profile(tmp_path / "p.csv", [1] * 6)
    result = edgewise.split(path, "rp2040", 2, profile=even, link_bandwidth="inf", measure=["sh", "-c", script, "sh"])
    # A segment takes 1 ms for each layer that it names, and 8 more if it names the first.
    assert [(s.operators, s.latency_ms) for s in result.segments] == [((0, 1), 10), ((2, 3, 4, 5), 5)]
    assert result.basis == "measured"


def test_segments_are_timed_on_this_host(command):
    report = json.loads(command("split net.tflite -n 2 --measure --threads 1 --json")[1])
    assert report["basis"] == "measured" and report["slowest_ms"] >= report["fastest_ms"] > 0


def test_the_faster_of_two_devices_gets_more(tmp_path):
    path = int8_layers(tmp_path / "net.tflite", [64] * 9)
    slow_first, fast_first = (
        edgewise.split(path, targets, link_bandwidth="inf") for targets in (["rp2040", "ra8d1"], ["ra8d1", "rp2040"])
    )
    assert len(slow_first.segments[0].operators) == len(fast_first.segments[1].operators) < 3


def test_each_segment_fits_its_device_in_tflite_micro_or_the_answer_is_no(tmp_path):
    path = int8_layers(tmp_path / "net.tflite", [256, 256, 16, 16, 16, 16, 16])
    uneven = profile(tmp_path / "p.csv", [1, 1, 1, 1, 1, 5])
    assert edgewise.split(path, "tflm-host", 2, profile=uneven, link_bandwidth="inf").segments[1].operators == (5,)
    balanced = edgewise.split(path, "tflm-host", 2, minimise="ram")
    by_hand = [edgewise.split(path, "tflm-host", at=node.output.name) for node in edgewise.load(path).graph.nodes[:-1]]
    least = min(max(each.arena_bytes for each in result.segments) for result in by_hand)
    assert max(each.arena_bytes for each in balanced.segments) == least
    result = edgewise.split(path, "tflm-host", 2, tmp_path / "parts", profile=uneven, ram=least)
    assert result.fits and all(micro_accepts(file.read_bytes(), least) for file in files_of(result))
    assert not micro_accepts(path.read_bytes(), least) and not edgewise.split(path, "tflm-host", 2, ram=least - 16).fits


def small_tpu(folder):
    (path := folder / "tpu.toml").write_text('version = 1\nextends = "edgetpu"\n[accelerator]\ncache_bytes = 40000\n')
    return path


def test_segments_that_share_an_edge_tpu_share_its_cache_and_one_compiler_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = int8_layers(Path("net.tflite"), [128] * 5)
    apart, shared = (edgewise.split(path, small_tpu(tmp_path), n, f"on{n}", segments=2) for n in (2, 1))
    layer = 128 * 128 + 128 * 4  # two of the four fit in the cache, and a layer is streamed whole
    assert [sum(each.streamed_bytes for each in result.segments) for result in (apart, shared)] == [0, 2 * layer]
    assert shared.per_second == pytest.approx(1000 / shared.latency_ms)
    start = "edgetpu_compiler --show_operations --out_dir"
    assert apart.commands[:2] == tuple(f"{start} on2 on2{os.sep}net_segment_{i}_of_2.tflite" for i in (0, 1))
    assert (
        shared.commands[0] == f"{start} on1 on1{os.sep}net_segment_0_of_2.tflite on1{os.sep}net_segment_1_of_2.tflite"
    )
    assert [each.device for each in edgewise.split(path, small_tpu(tmp_path), 2, segments=4).segments] == [0, 0, 1, 1]


def test_a_cut_rescues_what_an_unsupported_operator_would_strand_on_the_cpu(tmp_path):
    path = int8_layers(tmp_path / "net.tflite", [16, 512, 512, 512, 512], ops.LeakyRelu())
    result = edgewise.split(path, "edgetpu", 2)
    assert len(edgewise.check(path, "edgetpu").targets[0].fallback) == 4
    assert result.whole_ms > edgewise.split(int8_layers(tmp_path / "b.tflite", [16, *[512] * 4]), "edgetpu", 1).whole_ms
    stranded = [edgewise.split(path, "edgetpu", at=n.output.name) for n in edgewise.load(path).graph.nodes[:-1]]
    assert result.slowest_ms == pytest.approx(min(each.slowest_ms for each in stranded))


@pytest.mark.parametrize("name", ["demo", "vww_96_int8"])
def test_side_by_side_each_tile_has_a_smaller_arena_and_the_outputs_are_identical(name, demo_file, tmp_path):
    if not (path := demo_file if name == "demo" else REFERENCE_MODELS / f"{name}.tflite").exists():
        pytest.skip("no reference models beside the checkout")
    result, inputs = (
        edgewise.split(path, "xcore-ai", 2, tmp_path / "parts", mode="spatial"),
        inputs_for(edgewise.load(path)),
    )
    assert [each.device for each in result.segments] == [0, 1, 0] and result.fits
    assert max(result.device_arena_bytes) < 0.8 * edgewise.check(path, "xcore-ai").targets[0].arena_bytes
    assert_identical(chained(files_of(result), inputs, micro), micro(path.read_bytes(), inputs))


@needs_browser
def test_the_page_draws_every_segment_and_link_and_names_stay_text(command):
    Path("net.tflite").rename(name := "<img src=x>.tflite")
    assert command(f"split '{name}' --profile p.csv --at layer0 --at layer2 -o parts --html parts/page.html")[0] == 0
    page = rendered(Path("parts/page.html"))
    assert page.count('class="segment"') == 3 and page.count('class="link"') == 4
    assert "<img" not in page and "&lt;img src=x&gt;" in page


def test_the_manuals_example_runs(command, capsys):
    manual = (Path(__file__).parents[2] / "docs/splitting.md").read_text()
    exec(manual.partition("```python\n")[2].partition("```")[0], {"feeds": [[np.ones((1, 8), np.float32)]] * 3})
    assert len(capsys.readouterr().out.splitlines()) == 4


def test_times_and_rates():
    assert [parse_ms(each) for each in (2, "2 ms", "2000us", "2000\u00b5s", "2e6ns", ".002s")] == pytest.approx([2] * 6)
    assert [parse_rate(each) for each in ("1e6", "1MB/s", "8 Mbit/s", "8mbps", "1000kB")] == [1e6] * 5
    assert parse_rate(math.inf) == math.inf
    for parse, text in (
        (parse_ms, "-1"),
        (parse_ms, "1,5ms"),
        (parse_ms, "nan"),
        (parse_rate, "0"),
        (parse_rate, "5Mb/s"),
    ):
        with pytest.raises(EdgewiseError):
            parse(text)


def test_only_the_first_segment_records_the_preprocessing(tmp_path):
    record = Preprocessing((-1.0, 1.0))
    result = edgewise.split(with_record(shipping.chain(), record), "rp2040", 2, tmp_path)
    assert [recorded(edgewise.load(tmp_path / each.file)) for each in result.segments] == [record, None]
