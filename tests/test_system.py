"""What differs between systems. CI runs this file under Wine too."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

import edgewise
from edgewise import files, jit, ops, system
from edgewise.engine.lowering import Setting, lower
from edgewise.errors import MachineError
from edgewise.jit import machine, scheduler

from support.cases import Maker
from support.systems import windows_only

WORDS = [
    *(
        "plain.tflite",
        r"C:\My Models\net (1).tflite",
        r"\\server\share\a.onnx",
        "--shape=x:0=1x96",
        "15%",
        "-t",
        "-x.y",
    ),
    *("--mean=0.5,0.4", "a;b", "a&b|c", "<a>", "a^b", "@a", "#a", "it's", "{}", "modèle 日本", "a!b", "1$", "[a]"),
]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"


def test_no_other_module_asks_which_system_it_is_on():
    sources = Path(edgewise.__file__).parent.rglob("*.py")
    asking = r"sys\.platform|os\.name|hasattr\(os,|import (shlex|resource|fcntl|pwd)\b|\.(read|write)_text\(\)"
    assert [path.name for path in sources if re.search(asking, path.read_text("utf-8"))] == ["system.py"]


@windows_only
def test_a_printed_command_pastes_into_cmd(tmp_path):
    words = [*WORDS, 'say "a & b"', "two words\\"]
    (script := tmp_path / "echo.py").write_text(ECHO)
    line = system.command_line([sys.executable, script, *words])
    assert json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout) == words


@pytest.mark.oracle
@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not on the PATH")
def test_a_printed_command_pastes_into_powershell(tmp_path):
    words = [*WORDS, 'say "a & b"', "$HOME", "a $(1 + 1)", "a`nb", "\u201ca\u201d b", "%PATH%", "%A:~1%"]
    (tmp_path / "echo.py").write_text(ECHO)
    (tmp_path / "line.ps1").write_text(f"& '{sys.executable}' echo.py {system.windows_command_line(words)}", "utf-8")
    quiet = os.environ | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    done = subprocess.run(["pwsh", "-NoProfile", "line.ps1"], cwd=tmp_path, capture_output=True, env=quiet)
    assert json.loads(done.stdout) == words


@given(st.lists(st.text('a1 "\\&|<>^%:', min_size=1), min_size=1))
def test_cmd_sees_no_operator_outside_quotes_and_no_variable(words):
    line = system.windows_command_line(words)
    assert not set("&|<>^") & set("".join(line.split('"')[::2]))
    assert not re.search(r"%\w+[%:]", line)


def test_a_command_is_split_as_this_systems_shell_would(tmp_path):
    words = [str(tmp_path / "my tools" / "timer"), str(tmp_path / "log"), "{}"]
    assert system.split_command(system.command_line(words)) == words


def run_edgewise(folder, *words):
    return subprocess.run([sys.executable, "-m", "edgewise", *words], cwd=folder, capture_output=True, input=b"")


@windows_only
def test_wildcards_are_expanded_and_redirected_output_is_utf_8(demo_file):
    shutil.copy(demo_file, demo_file.with_name("réseau 日本 [1].tflite"))
    done = run_edgewise(demo_file.parent, "check", "*.tflite", "-t", "rp2350")
    assert done.returncode == 0 and "demo.tflite" in done.stdout.decode() and "réseau 日本 [1]" in done.stdout.decode()


@windows_only
def test_a_file_that_is_open_for_a_moment_is_replaced_and_one_that_stays_open_is_kept(tmp_path):
    files.write_file(path := tmp_path / "net.tflite", b"old")
    with path.open("rb"), pytest.raises(MachineError, match="close any program that has it open"):
        files.write_file(path, b"new")
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]
    threading.Timer(0.1, path.open("rb").close).start()
    files.write_file(path, b"new")
    assert path.read_bytes() == b"new"


def test_files_come_in_the_same_order_everywhere():
    names = ["B.png", "a/z.png", "a.png"]
    assert [path.as_posix() for path in files.in_name_order(map(Path, reversed(names)))] == names


def test_the_peak_of_memory_covers_what_was_just_touched():
    assert 2**27 < np.ones(2**27, np.uint8).nbytes + 1 < system.peak_resident_bytes() < 2**37


@dataclass(frozen=True)
class DeepStack(jit.Kernel):
    """Windows grows a stack a page at a time, so a frame that is not probed crashes at its far end."""

    tasks = 2

    def emit(self, f, arguments, task, scratch):
        frame = f.local(jit.I64.vector(2**15))
        frame[task] = task + 7
        jit.Pointer.at(arguments[0], jit.I64)[task] = frame[arguments[1] + task]


def test_a_kernel_may_have_a_large_frame():
    found, kernel = np.zeros(2, np.int64), DeepStack(jit.host())
    program = jit.Program([jit.Call(kernel, [found.ctypes.data, 0])], jit.Library([kernel]), 2)
    fresh = threading.Thread(target=jit.Pool(2, 0, keeps=program).run, args=[program])
    fresh.start(), fresh.join()
    assert found.tolist() == [7, 8]


@pytest.mark.parametrize(("status", "number", "is_used"), [(0, 1, True), (0, 0, False), (-1, 0, True)])
def test_a_mac_gets_dot_products_though_llvm_names_no_feature(monkeypatch, status, number, is_used):
    def sysctlbyname(name, place, *_):
        known = {"optional.arm.FEAT_DotProd": number, "perflevel0.l1dcachesize": 2**17, "perflevel0.cpusperl2": 8}
        known["perflevel0.l2cachesize"] = 12 * 2**20
        ctypes.cast(place, ctypes.POINTER(ctypes.c_int32))[0] = known[name.decode().removeprefix("hw.")]
        return status

    def refuse():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(system, "_library", lambda: SimpleNamespace(sysctlbyname=sysctlbyname))
    monkeypatch.setattr(llvm, "get_host_cpu_features", refuse)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "arm64-apple-darwin24.0.0")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")
    mac, m = machine.host.__wrapped__(), Maker(0, "int8")
    (node,) = m.net.model(m.layer(ops.Conv(), m.input((1, 4, 4, 16)), (16, 1, 1, 16))).graph.nodes
    code = "".join(jit.assembly(each) for each in (lower(node, Setting(mac, 1))[-1].kernel, scheduler.Serve(mac)))
    assert ("sdot" in code) == is_used
    assert (mac.first_cache, mac.second_cache) == ((2**15, 2**19) if status else (2**17, 3 * 2**19))
    assert "_pthread_cond_wait" in code and not re.search(r"\b[xw]18\b", code)  # Apple reserves that register


def test_a_model_goes_from_pictures_to_standalone_firmware(tmp_path):
    rng, net = np.random.default_rng(0), edgewise.Builder()
    for number, name in enumerate(("blå", "Red")):
        (tmp_path / "my photos" / name).mkdir(parents=True)
        for index in range(30):
            pixels = rng.integers(0, 100, (8, 8, 3), np.uint8) + np.uint8([150 * number, 0, 150 - 150 * number])
            Image.fromarray(pixels).save(tmp_path / "my photos" / name / f"{index}.png")
    x = net.layer(ops.Conv(activation=ops.Activation.RELU), net.input((1, 8, 8, 3)), rng.normal(0, 0.2, (16, 3, 3, 3)))
    x = net.layer(ops.Dense(), net.apply(ops.Mean(), x, [1, 2]), rng.normal(0, 0.2, (2, 16)))
    data, small = tmp_path / "my photos", tmp_path / "small.tflite"
    tuned = edgewise.train(net.model(x), data, tmp_path / "tuned.tflite", new_head=True).output
    assert edgewise.compress(tuned, "rp2350", data, small, max_macs=20_000, time=4).passes
    assert edgewise.evaluate(small, data).accuracy > 0.9
    for _ in range(2):  # the second replaces the first
        assert edgewise.export(small, "rp2350", tmp_path / "firm ware", standalone=True).fits
    assert b"\r" not in (tmp_path / "firm ware" / "small.h").read_bytes()
