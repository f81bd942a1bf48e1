"""The command line, as a user meets it."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import edgewise
from edgewise import Builder, Quantization, ops
from edgewise.jobs.demo import demo_network

from support import tables
from support.effort import short_search  # noqa: F401
from support.runtimes import assert_agree, inputs_for, micro, packed

pytestmark = pytest.mark.usefixtures("demo_file")


def test_check_gives_the_verdict_the_peak_and_a_command_that_works(command, demo_file):
    demo_file.rename("my model's.tflite")
    status, out, _ = command("""check "my model's.tflite" -t tflm-host --ram 64000""")
    lines = out.splitlines()
    assert status == 1 and lines[0].startswith("No: my model's.tflite needs") and len(lines) <= 24
    assert "55,296 B live at operator 2 (CONV_2D)" in out and "block1/pointwise" in out
    status, out, _ = command(lines[-1].strip().removeprefix("edgewise "))
    assert status == 0 and out.startswith("Yes: ") and "outputs identical" in out


def test_fit_writes_its_best_even_when_that_is_not_enough(command, tmp_path):
    status, out, _ = command("fit demo.tflite -t tflm-host --ram 30kB --flash 1000 -o best.tflite")
    assert status == 1 and "Lowest peak found: " in out and "external RAM" in out and "of flash" in out.splitlines()[0]
    assert edgewise.load(tmp_path / "best.tflite").plan


def test_fit_shows_what_less_ram_costs_in_time(command):
    status, out, _ = command("fit demo.tflite -t rp2350 --ram 50kB -o small.tflite")
    assert status == 0 and "RAM against time" in out and "too large" in out and out.count("written\n") == 1
    assert len(out.splitlines()) <= 24


def test_progress_goes_to_standard_error_on_a_terminal(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, out, err = command("fit demo.tflite -t rp2350 --json -o small.tflite")
    assert "Verifying" in err and json.loads(out)["rewrite"]["fidelity"] == "identical"


def test_check_warns_of_vela_only_for_a_file_with_a_plan(command):
    command("fit demo.tflite -t rp2350 -o planned.tflite")
    assert "Vela" in command("check planned.tflite -t rp2350").out
    assert "Vela" not in command("check demo.tflite -t rp2350").out


def test_models_that_fit_alone_may_not_fit_together(command):
    assert command("check demo.tflite demo.tflite -t rp2350 --ram 80000").status == 0
    status, out, _ = command("check demo.tflite demo.tflite -t rp2350 --ram 80000 --together")
    assert status == 1 and "do not fit together on rp2350" in out
    status, out, _ = command("check demo.tflite demo.tflite -t rp2350 --ram 90000 --together --json")
    assert [way["fits"] for way in json.loads(out)["together"][0]["arrangements"]] == [True, False]


def test_json_has_the_promised_keys_and_parts_that_add_up(command, demo_file):
    report = json.loads(command("check demo.tflite -t tflm-host -t ra8d1 --json").out)
    model, (host, board) = report["model"], report["targets"]
    assert (report["version"], model["format"], model["operators"], model["macs"]) == (1, "tflite", 14, 2_596_864)
    assert model["parameter_bytes"] + model["graph_bytes"] == demo_file.stat().st_size
    assert [board[key] for key in ("name", "fits", "fallback", "advice")] == ["ra8d1", True, [], []]
    assert host["latency_ms"] is None and board["latency_ms"] == pytest.approx(sum(board["operator_ms"]))
    assert host["arena_bytes"] == sum(
        host["arena"][part] for part in ("activations", "scratch", "persistent", "loading")
    )


@pytest.mark.parametrize(
    "line",
    [
        "check demo.tflite demo.tflite",
        "fit demo.tflite -t rp2040 -o out.tflite",
        "fit demo.tflite -t xcore-ai --smallest --max-extra-macs 5% -o out.tflite",
        "check demo.tflite demo.tflite --together",
        "check demo.tflite -t xcore-ai-lpddr --operators",
        "bench demo.tflite --runs 2",
        "run demo.tflite --input x.npy",
        "targets",
        "targets rp2040 xcore-ai-lpddr",
        "demo",
    ],
)
def test_each_command_speaks_text_or_one_json_object(command, line):
    np.save("x.npy", inputs_for(demo_network())[0])
    text, document = command(line), command(f"{line} --json")
    assert (text.status, document.status, text.err + document.err) == (0, 0, "")
    assert text.out.strip() and json.loads(document.out)["version"] == 1


def test_without_a_target_there_is_a_line_for_each(command):
    out = command("check demo.tflite --operators").out
    assert all(f"  {target.name} " in out for target in edgewise.targets())
    assert out.count("DEPTHWISE_CONV_2D") == 5 and out.count(" peak\n") == 1


def test_a_free_shape_can_be_fixed(command):
    net = Builder()
    edgewise.save(net.model(net.apply(ops.Relu(), net.input((1, 4), name="x", free_axes=[1]))), "free.tflite")
    assert "--shape sets another size" in command("check free.tflite -t tflm-host").out
    found = json.loads(command("check free.tflite -t tflm-host --shape x=1x1000 --json").out)["targets"][0]
    assert (found["arena"]["activations"], found["warnings"]) == (8000, [])


@pytest.mark.parametrize("save", [np.save, np.savez, lambda file, x: np.savez_compressed(file, picture=x)])
def test_run_takes_arrays_by_position_or_name(command, demo_file, tmp_path, save):
    (x,) = inputs_for(demo_network())
    with (tmp_path / "in.dat").open("wb") as file:
        save(file, np.asfortranarray(x))
    assert command("run demo.tflite --input in.dat -o out.npz").status == 0
    assert_agree([np.load("out.npz")["scores"]], micro(demo_file.read_bytes(), [x]))


@pytest.mark.parametrize(
    ("dtype", "flag", "black", "white"),
    [
        ("int8", "", -128, 127),
        ("float32", "", 0, 1),
        ("float32", "--pixels=-1,1", -1, 1),
        ("int8", "--pixels=0,2", 0, 4),
    ],
)
@pytest.mark.parametrize("mode", ["L", "RGBA", "I;16"])
def test_run_takes_an_upright_picture(command, dtype, flag, black, white, mode):
    net = Builder()
    x = net.input((1, 8, 8, 3), dtype, Quantization.of(0.5) if dtype == "int8" else None)
    edgewise.save(net.model(net.apply(ops.Reshape(), x, [8, 8, 3], name="y")), "copy.tflite")
    left_white, exif = np.repeat([[True] * 16 + [False] * 16], 20, 0), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise, which brings the left to the top
    image = (
        Image.fromarray(left_white * np.uint16(65535)) if mode == "I;16" else Image.fromarray(left_white).convert(mode)
    )
    image.save("photo.png", exif=exif)
    assert command(f"run copy.tflite --input photo.png -o out.npz {flag}").status == 0
    y = np.load("out.npz")["y"]
    assert (y[0] == white).all() and (y[-1] == black).all()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


FIT = "fit bad -t tflm-host -o out"
RUN = "run demo.tflite --input bad -o out"


@pytest.mark.parametrize(
    ("line", "content", "cause"),
    [
        (FIT, None, "bad: no such file"),
        (FIT, b"", "bad: the file is empty"),
        (FIT, packed(tables.branching_model())[:300], "bad: the file is truncated"),
        (FIT, b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "bad: this is a Git LFS pointer"),
        (FIT, b"<!DOCTYPE html><html>", "bad: this is an HTML page"),
        (FIT, b"\x89HDF\r\n\x1a\n" + bytes(99), "bad: this is a Keras"),
        (FIT, b"some notes of mine", "bad: this is not a TFLite"),
        ("fit demo.tflite -o out", None, "required: -t/--target; see `edgewise fit --help`"),
        ("check .", None, "this is a folder"),
        ("fit demo.tflite -t stm32h7 -o out", None, "did you mean 'stm32h743'"),
        ("fit demo.tflite -t rp2040 --ram lots -o out", None, "'lots' is not a size"),
        ("fit demo.tflite -t rp2040 --max-extra-macs 15 -o out", None, "15 is not a percentage"),
        ("fit demo.tflite -t rp2040 --max-extra-macs nan% -o out", None, "nan% is not a percentage"),
        ("fit demo.tflite -t rp2040 -o demo.tflite", None, "would replace an input"),
        ("fit demo.tflite -t rp2040 -o nowhere/out", None, "the folder nowhere does not exist"),
        ("check demo.tflite --shape x=1x2", None, "there is no input 'x'"),
        ("check demo.tflite --shape picture=1x2", None, "cannot be 1x2"),
        (RUN, npy(np.zeros((96, 96, 3), np.int8)), "bad: input 'picture' is 1x96x96x3, but the array is 96x96x3"),
        (RUN, npy(np.zeros((1, 96, 96, 3))), "bad: input 'picture' is int8, but the array is float64"),
        (RUN, npy(np.array([{}])), "holds more than plain arrays"),
        (RUN, npy(np.zeros(999))[:200], "bad: it is truncated"),
        (RUN, b"1,2,3\n", "bad: this is not an .npz, an .npy or a picture"),
        ("bench bad", packed(tables.custom_model()), "bad: operator 0 (Mystery): edgewise has no definition"),
        ("bench demo.tflite --runs 0", None, "at least 1"),
        ("bench demo.tflite --threads 0", None, "choose from 1"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_gets_one_sentence_and_writes_nothing(command, tmp_path, line, content, cause):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err and "; " in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_names_from_a_file_stay_text(command):
    net, name = Builder(), "[bold red]\x1b[2J:smile:\n../x"
    edgewise.save(net.model(net.apply(ops.Relu(), net.input([4]), name=name)), "odd.tflite")
    assert r"[bold red]\x1b[2J:smile:\n../x" in command("check odd.tflite -t tflm-host").out
    np.save("x.npy", np.ones(4, np.float32))
    command("run odd.tflite --input x.npy -o out.npz")
    assert list(np.load("out.npz")) == ["output_0"]


def python(program, folder):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def test_no_other_runtime_is_called(tmp_path):
    program = """
import sys

RUNTIMES = "tflite_micro", "tflite_runtime", "tensorflow", "onnxruntime", "openvino", "torch"

class Block:
    def find_spec(self, name, *_):
        is_runtime = name.split(".")[0] in RUNTIMES
        if is_runtime or name.startswith("ai_edge_litert.") and name != "ai_edge_litert.schema_py_generated":
            sys.exit(f"imported {name}")

import ai_edge_litert  # which on Windows looks for OpenVINO
sys.meta_path.insert(0, Block())
import edgewise
result = edgewise.demo()
print(result.checked.fits, result.fitted.fits, edgewise.bench(result.fitted.output, runs=1).runs)
"""
    assert python(program, tmp_path) == "False True 1\n"


@pytest.mark.parametrize(("line", "heavy"), [("--help", "numpy"), ("check demo.tflite", "llvmlite")])
def test_a_command_imports_only_what_it_needs(demo_file, line, heavy):
    program = f"import sys, atexit, edgewise.cli; atexit.register(lambda: print({heavy!r} in sys.modules))\n"
    program += f"sys.argv[1:] = {line.split()}; edgewise.cli.main()"
    assert python(program, demo_file.parent).endswith("False\n")
