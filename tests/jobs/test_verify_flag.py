"""`--verify`: the real runtime's answer replaces the prediction."""

import os
from dataclasses import replace

import numpy as np
import pytest

import edgewise
from edgewise import Builder, formats, ops
from edgewise.devices.micro import MicroToolchain, toolchain
from edgewise.errors import InputError
from edgewise.real_runtimes import trials

from support.cases import Maker
from support.networks import random_network
from support.runtimes import micro_accepts
from support.systems import linux_only


def verify(model, target, **keywords):
    return edgewise.check(model, target, verify=True, **keywords).targets[0]


@linux_only
def test_the_runtimes_arena_replaces_a_wrong_prediction(monkeypatch):
    model, replay = random_network(3), toolchain.replay
    monkeypatch.setattr(toolchain, "replay", lambda *given: replace(arena := replay(*given), total=arena.total - 512))
    predicted = edgewise.check(model, "tflm-host").targets[0].arena_bytes
    found, content = verify(model, "tflm-host", ram=predicted), formats.encode(model)
    assert not found.fits and found.verified_by.startswith("tflite-micro")
    assert micro_accepts(content, found.arena_bytes) and not micro_accepts(content, found.arena_bytes - 16)


@pytest.mark.parametrize(("target", "dtype", "says"), [("tflm-host", "uint8", "fails"), ("rp2040", "int16", "wrong")])
@linux_only
def test_a_fault_that_was_not_predicted_is_a_no(target, dtype, says, monkeypatch):
    monkeypatch.setattr(MicroToolchain, "refusal", lambda *_: None)
    m = Maker(0, dtype)
    model = m.net.model(m.net.apply(ops.Concat(), m.input((2, 9)), m.input((2, 7)), quantization=m.range(-9, -8)))
    assert edgewise.check(model, target).fits
    assert says in verify(model, target).obstacles[0].reason


def test_litert_is_tried_for_a_raspberry_pi_and_the_report_says_so(command, tmp_path):
    edgewise.save(random_network(0), tmp_path / "net.tflite")
    status, out, _ = command("check net.tflite -t raspberry-pi-4 --verify")
    assert status == 0 and "Verified with ai-edge-litert" in out


@linux_only
def test_without_a_trial_the_prediction_stands_with_a_warning(monkeypatch):
    model = random_network(0)
    monkeypatch.setattr(trials, "TIME_LIMIT", 0.001)
    monkeypatch.setenv("PATH", "")
    for target, words in (("edgetpu", "cannot run"), ("xcore-ai", "not on the PATH"), ("tflm-host", "did not finish")):
        found = verify(model, target)
        assert found.fits and found.verified_by is None and words in found.warnings[-1]
    with pytest.raises(InputError, match="name a target"):
        edgewise.check(model, verify=True)


@linux_only
def test_xcore_opts_arena_decides_which_arrangement_fits(tmp_path, monkeypatch):
    (program := tmp_path / "xcore-opt").write_text("#!/bin/sh\necho 'Tensor arena size : 400000'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    found = verify(random_network(0), "xcore-ai")
    assert (found.arena_bytes, found.fits, found.verified_by) == (400_000, False, "xcore-opt")


@pytest.mark.oracle
def test_vela_gives_the_placement_and_the_arena():
    pytest.importorskip("ethosu.vela")
    net, scales = Builder(), edgewise.Quantization.of(0.05)
    x = net.layer(ops.Conv(), net.input((1, 32, 32, 8), "int8", scales), np.ones((8, 3, 3, 8)), quantization=scales)
    found = verify(net.model(net.apply(ops.L2Normalize(), x)), "ethos-u55-128")
    assert found.fits and found.verified_by.startswith("ethos-u-vela") and found.arena.basis == "exact"
    assert found.fallback == (1,) and found.misses[0].certainty == "observed" and 16_384 <= found.arena_bytes < 24_000


@pytest.mark.oracle
def test_a_yes_from_vela_keeps_its_command_and_drops_the_doubt(tmp_path):
    pytest.importorskip("ethosu.vela")
    net, scales = Builder(), edgewise.Quantization.of(0.05)
    x = net.layer(ops.Conv(), net.input((1, 32, 32, 8), "int8", scales), np.ones((8, 3, 3, 8)), quantization=scales)
    edgewise.save(net.model(x), path := tmp_path / "net.tflite")
    predicted, real = (edgewise.check(path, "ethos-u55-128", ram=21_000, verify=v).targets[0] for v in (False, True))
    assert predicted.fits and "--verify" in predicted.warnings[0]
    assert real.fits and not real.warnings and "--arena-cache-size" in real.next_command == predicted.next_command
