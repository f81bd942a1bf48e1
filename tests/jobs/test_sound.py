"""From recordings to firmware."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from onnx import helper, numpy_helper
from training.tiny import RELU, noise

import edgewise
from edgewise import Builder, ops
from edgewise.data.sound_files import as_pcm
from edgewise.data.spectrograms import features_of, mel_filters
from edgewise.formats.front_end import front_end_of
from edgewise.jobs.demo_audio import CLASSES, whistle
from edgewise.training.sound_augmentation import SoundAugmentation

from support.firmware import answer, build
from support.runtimes import micro
from support.sounds import Compiled, front_for, speech_like
from support.systems import posix_only

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return edgewise.demo(tmp_path_factory.mktemp("audio"), kind="audio")


@pytest.fixture
def here(demo, command):
    shutil.copytree(demo.data.parent, "edgewise-demo")
    shutil.copy(demo.fitted.output, "net.tflite")
    return command


def test_the_demos_c_and_tflite_micro_recognize_new_whistles(here):
    assert here("export net.tflite -t stm32l4r5 --name net -o out").status == 0
    model, rng = edgewise.load("net.tflite"), np.random.default_rng(5)
    compiled = Compiled(Path("out").absolute(), model.graph.inputs[0].type)
    heard = [
        micro(model.source.content, [compiled.whole(as_pcm(whistle(name, rng)))])[0].argmax() for name in CLASSES * 5
    ]
    assert np.mean(heard == np.tile(range(4), 5)) >= 0.9
    build(folder := Path("out").absolute(), "net", others=("self_test.cc", "features.c"))
    assert answer(folder, "net").returncode == 0


@posix_only
def test_the_self_test_starts_from_samples(here):
    assert (
        here(
            "export net.tflite -t stm32l4r5 --standalone --portable --name net -o out --data edgewise-demo/whistles"
        ).status
        == 0
    )
    Path("main.c").write_text(
        '#include "net.h"\nstatic _Alignas(16) char a[NET_ARENA_BYTES];\nint main(void) { return !!net_self_test(a); }'
    )

    def status():
        subprocess.run(
            ["gcc", "-Wall", "-Werror", "-Iout", "main.c", *map(str, Path("out").glob("*.c")), "-lm"], check=True
        )
        return subprocess.run("./a.out").returncode

    assert status() == 0
    Path("out/net_features.c").write_text(Path("out/net_features.c").read_text().replace("0.5f / peak", "1 / peak"))
    assert status() == 1


def test_the_walk_through_runs(here):
    long_recording(Path("street.wav"), ["noise", "rising", "noise", "steady"])
    Path("street.txt").write_text("1.0\t2.0\trising\n")
    Path("classes.txt").write_text("\n".join(CLASSES))
    for line in re.search(r"```sh\n(.*?)```", (DOCS / "sound.md").read_text(), re.DOTALL)[1].splitlines():
        verb, *words = shlex.split(line, comments=True)[1:]
        if verb != "demo":  # the fixture has run it
            done = here(shlex.join([verb, *words, *["--epochs", "2"] * (verb == "train")]))
            assert done.status in (0, 1 if verb == "fit" else 0), done
    assert Path("firmware/whistles_features.c").exists()


def test_the_front_end_counts_against_the_limits(here):
    (found,) = edgewise.check("net.tflite", "stm32l4r5").targets
    cost = found.front_end
    assert found.ram_bytes == found.arena_bytes + cost.ram_bytes and cost.ram_bytes > 49 * 24 + 960 + 2048
    assert found.latency_ms == pytest.approx(sum(found.operator_ms) + cost.latency_ms)
    for flags in ("", "--standalone"):
        own = json.loads(here(f"check net.tflite -t stm32l4r5 --json {flags}").out)["targets"][0]
        assert (
            here(f"check net.tflite -t stm32l4r5 {flags} --ram {own['ram_bytes']} --flash {own['flash_bytes']}").status
            == 0
        )
        for verb in ("check", "fit -o out.tflite", "export -o out"):
            assert here(f"{verb} net.tflite -t stm32l4r5 {flags} --ram {cost.ram_bytes + 500}").status == 1
    assert "Front end: 24 log-mel features for 49 frames" in here("check net.tflite -t stm32l4r5").out


def test_models_on_one_device_each_count_their_front_end(here):
    def together(ram=None):
        return edgewise.check("net.tflite", "stm32l4r5", beside=["net.tflite"], ram=ram)

    report = together()
    arenas = min(way.ram_bytes for way in report.together[0].arrangements)
    needed = arenas + 2 * report.targets[0].front_end.ram_bytes
    assert together(needed).fits and not together(needed - 1).fits


def long_recording(path, kinds):
    rng = np.random.default_rng(3)
    soundfile.write(path, as_pcm(np.concatenate([whistle(kind, rng) for kind in kinds])), 16000)


def test_a_long_recording_gives_false_accepts_and_misses(here):
    kinds = ["noise"] * 36
    kinds[3] = kinds[10] = kinds[20] = "rising"
    long_recording(Path("long.flac"), kinds)
    Path("long.txt").write_text(
        "3,0\t4,0\t2\n\\\t100\t200\n20.0\t21.0\t2\n30\t31\t2\n"
    )  # one is not marked, and one not said
    (heard,) = edgewise.evaluate("net.tflite", "long.flac").spotting
    point = next(each for each in heard.points if each.threshold == 0.8)
    assert (heard.events, point.misses, point.false_accepts, point.false_accepts_an_hour) == (3, 1, 1, 100)
    done = here("evaluate net.tflite --data long.flac --html page.html")
    assert (
        "100.0 false accepts an hour, and misses 1 of 3 keywords" in done.out
        and "threshold" in Path("page.html").read_text()
    )
    ran = edgewise.run("net.tflite", "long.flac", features=edgewise.Features(stride="1s"))
    assert (
        ran.outputs[0].array.argmax(-1).tolist() == [*map(CLASSES.index, kinds)]
        and ran.files[3] == "long.flac at 3.00 s"
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate net.tflite --data DATA --sample-rate 8000", "records --sample-rate=16000"),
        ("run net.tflite -i DATA --features mfcc", "records --features=log-mel"),
        ("evaluate edgewise-demo/untrained.tflite --data DATA", "give --features"),
        ("evaluate net.tflite --data a.csv", "the data holds sensors"),
        ("evaluate net.tflite --data DATA/noise", "--keyword"),
        ("train net.tflite --data DATA -o o.tflite --augment flip", "cannot be augmented by flip"),
        ("train net.tflite --data DATA -o o.tflite --augment noise", "--noise"),
    ],
)
def test_a_contradiction_names_its_cause(here, line, cause):
    Path("a.csv").write_text("x\n1\n2\n")
    done = here(line.replace("DATA", "edgewise-demo/whistles"))
    assert done.status == 2 and cause in done.err


def test_an_unreadable_file_is_skipped_and_counted(here):
    Path("edgewise-demo/whistles/noise/0.wav").write_bytes(b"RIFF....")
    done = here("evaluate net.tflite --data edgewise-demo/whistles")
    assert "on 239 samples" in done.out and "skipped 1 file that held no recording" in done.out


def test_compress_takes_recordings_and_counts_the_front_end(here, monkeypatch):
    monkeypatch.setattr("edgewise.compression.student._LEAST_STEPS", 1)
    monkeypatch.setattr("edgewise.compression.student._MOST_EPOCHS", 4)
    limit = 0.9 * edgewise.check("net.tflite", "stm32l4r5").targets[0].latency_ms
    result = edgewise.compress(
        "net.tflite", "stm32l4r5", "edgewise-demo/whistles", "o.tflite", max_latency=limit, threads=1
    )
    assert result.passes and result.augmentation == ("shift",) and result.after.accuracy > 0.5
    assert result.after.cost.latency_ms == edgewise.check("o.tflite", "stm32l4r5").targets[0].latency_ms <= limit


def test_each_augmentation_does_what_it_says():
    front, value = front_for((1, 1000), "raw"), Builder().input((1, 1000))
    batch, hum = np.tile(speech_like(1000)[:, None], (200, 1, 1)), speech_like(5000, 1)
    plain = batch[0, :, 0] / 32768

    def changed(kind, noise=None):
        return SoundAugmentation([kind], value, front, noise)(batch, np.random.default_rng(0))[:, 0]

    lags = [np.correlate(each, plain, "full").argmax() - 999 for each in changed("shift")]
    assert -100 <= min(lags) < -90 and 90 < max(lags) <= 100
    gains = 20 * np.log10(changed("gain").std(1) / plain.std())
    assert -6.01 < gains.min() < -5.5 and 5.5 < gains.max() < 6.01
    added = (changed("noise", hum) - plain).std(1)
    ratios = 20 * np.log10(plain.std() / added[added > 0])
    assert 140 < len(ratios) < 180 and 4.9 < ratios.min() < 7 and 28 < ratios.max() < 30.1
    masked = (changed("mask") != plain.astype(np.float32)).sum(1)
    assert 130 < masked.max() <= 150


def test_sensors_go_from_spreadsheets_to_c(command):
    rng, net = np.random.default_rng(0), Builder()
    for number in range(20):
        (folder := Path("moves", ("still", "shake")[number % 2])).mkdir(parents=True, exist_ok=True)
        rows = rng.normal(0, 1, (80, 3)) * [5, 5, 0.01] + [1000, -30, 0] + [0, 0, 0.1] * np.full((80, 1), number % 2)
        lines = ["ms;ax;ay;az", *(";".join([str(10 * i), *(f"{x:.4f}" for x in row)]) for i, row in enumerate(rows))]
        (folder / f"{number}.csv").write_text("\ufeff" + "\n".join(lines).replace(".", ","), "utf-8")
    hidden = net.layer(ops.Dense(activation=RELU), net.input((1, 48)), noise(8, 48) / 7)
    edgewise.save(net.model(net.apply(ops.Softmax(), net.layer(ops.Dense(), hidden, noise(2, 8) / 3))), "net.tflite")
    line = (
        "train net.tflite --data moves --features standardize --window 16 --stride 8 --augment shift,gain "
        "--epochs 10 -o a.tflite"
    )
    report = json.loads(command(f"{line} --json").out)
    assert (report["accuracy"], report["preparation"]["samples"], report["preparation"]["validation_samples"]) == (
        1,
        162,
        18,
    )
    front = front_end_of(edgewise.load("a.tflite"))
    assert front.columns == ("ax", "ay", "az") and (*front.mean, front.std[2]) == pytest.approx(
        (1000, -30, 0.05, 0.051), 0.03
    )
    assert command("fit a.tflite -t rp2040 --data moves -o b.tflite").status == 0
    assert command("compare net.tflite b.tflite --data moves").status == 1
    assert command("export b.tflite -t rp2040 --name net -o out").status == 0
    model = edgewise.load("b.tflite")
    features = Compiled(Path("out").absolute(), model.graph.inputs[0].type).whole(rows.astype(np.float32))
    assert micro(model.source.content, [features])[0].argmax() == 0
    assert "holds 16 rows of 3 channels, not 20" in command(line.replace("16", "20")).err


def with_spectrogram(*, is_torchs):
    """As torchaudio exports it, with time last; or by hand, with a magnitude, a Hamming window and louder samples."""
    bands = mel_filters(front_for((1, 12, 9), "log-mel", convention="torchaudio")).T
    window = np.hanning(401)[:400] if is_torchs else np.hamming(400)
    arrays = {"window": window, "bands": bands, "least": 1e-5, "gain": 1 if is_torchs else 100, "dense": noise(12, 3)}
    arrays = {name: np.asarray(each, np.float32) for name, each in arrays.items()}
    arrays |= {
        "hop": np.int64(160),
        "size": np.int64(400),
        "pads": np.int64([0, 200, 0, 200]) * is_torchs,
        "last": np.int64([-1]),
    }
    node = helper.make_node
    nodes = [
        node("Mul", ["sound", "gain"], ["loud"]),
        node("Pad", ["loud", "pads"], ["padded"], mode="reflect"),
        node("Unsqueeze", ["padded", "last"], ["signal"]),
        node("STFT", ["padded" if is_torchs else "signal", "hop", "window", "size"], ["bins"]),
        node("ReduceSumSquare" if is_torchs else "ReduceL2", ["bins"], ["levels"], axes=[-1], keepdims=0),
        node("MatMul", ["levels", "bands"], ["mels"]),
        node("Transpose", ["mels"], ["turned"], perm=[0, 2, 1] if is_torchs else [0, 1, 2]),
        node("Clip" if is_torchs else "Add", ["turned", "least"], ["positive"]),
        node("Log", ["positive"], ["logs"]),
        node("ReduceMean", ["logs"], ["means"], axes=[2 if is_torchs else 1], keepdims=0),
        node("MatMul", ["means", "dense"], ["scores"]),
    ]
    ends = (helper.make_tensor_value_info(*each) for each in (("sound", 1, (1, 4000)), ("scores", 1, (1, 3))))
    graph = helper.make_graph(
        nodes, "g", [next(ends)], [next(ends)], [numpy_helper.from_array(np.asarray(a), n) for n, a in arrays.items()]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("is_torchs", [True, False])
def test_a_spectrogram_in_an_onnx_model_becomes_its_front_end(command, is_torchs):
    onnx.save(with_spectrogram(is_torchs=is_torchs), "net.onnx")
    soundfile.write("a.wav", pcm := speech_like(4000), 16000)
    (expected,) = onnxruntime.InferenceSession("net.onnx").run(None, {"sound": np.float32(pcm[None] / 32768)})
    assert "Front end: 12 log-mel" in command("check net.onnx -t stm32l4r5").out
    assert command("convert net.onnx -o net.tflite").status == 0
    for file in ("net.onnx", "net.tflite"):
        np.testing.assert_allclose(edgewise.run(file, "a.wav").outputs[0].array, expected, atol=2e-3)
    model = edgewise.load("net.tflite")
    front, tensor = front_end_of(model), model.graph.inputs[0].type
    assert command("export net.tflite -t stm32l4r5 --name net -o out").status == 0
    found = Compiled(Path("out").absolute(), tensor).whole(pcm)
    np.testing.assert_allclose(found, front.arranged(features_of(front, pcm[:, None]), tensor), atol=2e-3)
    np.testing.assert_allclose(micro(model.source.content, [found])[0], expected, atol=3e-3)
    np.save("clips.npy", np.stack([speech_like(4000, seed) / 32768 for seed in range(30)]))
    assert command("quantize net.onnx --data clips.npy -o int8.tflite").status == 0
    assert command("compare net.onnx int8.tflite --data a.wav").status == 0


def test_another_use_of_an_stft_is_named(command):
    model = with_spectrogram(is_torchs=True)
    model.graph.node[4].op_type = "ReduceL1"
    onnx.save(model, "net.onnx")
    assert "its STFT cannot become a front end" in command("convert net.onnx -o net.tflite").err
