"""`edgewise compress`, and the commands that lead to it. TFLite Micro and LiteRT judge the files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from training.tiny import RELU, noise, pictures

import edgewise
from edgewise import Builder, EdgewiseError, ops, units
from edgewise.graph import DType
from edgewise.ops.common import quantize
from edgewise.training.predicting import as_real

from support.runtimes import inputs_for, litert_runs, micro, micro_accepts, micro_runs

QUICK = "-t stm32l4r5 -o out.tflite --threads 1"


def samples(count, seed=0):
    x, labels = pictures(count, seed=seed)
    return np.round(x.repeat(3, 1).repeat(3, 2) * 255).astype(np.uint8), labels


def network(dead=0):
    net, conv = Builder(), ops.Conv(stride=(2, 2), activation=RELU)
    x = net.layer(conv, net.input((1, 24, 24, 3), name="picture"), ops.initial_weights(conv, (16, 3, 3, 3), seed=1))
    weights = ops.initial_weights(conv, (32, 3, 3, 16), seed=2) * (np.arange(16) >= dead)
    x = net.apply(ops.Mean(), net.layer(conv, x, weights.astype(np.float32)), [1, 2])
    return net.model(net.apply(ops.Softmax(), net.layer(ops.Dense(), x, noise(3, 32) / 8)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, (x, y) = tmp_path_factory.mktemp("trained"), samples(240)
    np.savez(folder / "data.npz", x=x, y=y)
    np.save(folder / "unlabeled.npy", x)
    edgewise.train(network(), folder / "data.npz", folder / "float.tflite", epochs=8, threads=1)
    return folder


@pytest.fixture
def here(trained, command, monkeypatch):
    """Training ends by its count of steps, long before the clock, so that a slow machine gets the same result."""
    monkeypatch.setattr("edgewise.compression.student._LEAST_STEPS", 1)
    monkeypatch.setattr("edgewise.compression.student._MOST_EPOCHS", 12)
    for path in trained.iterdir():
        Path(path.name).write_bytes(path.read_bytes())
    return command


def accuracy(path):
    """In LiteRT, on new pictures, whose levels less 128 are the input."""
    model, (x, labels) = edgewise.load(path), samples(30, seed=7)
    (value,) = model.graph.inputs
    assert value.dtype is DType.INT8
    feeds = [[(each[None, : value.shape[1], : value.shape[2]].astype(int) - 128).astype(np.int8)] for each in x]
    return np.mean([each[0].argmax() for each in litert_runs(model.source.content, feeds)] == labels)


def test_the_command_that_check_prints_meets_the_limits(here):
    asked = "-t stm32l4r5 --max-latency 1.5ms"
    refused = here(f"check float.tflite {asked}")
    assert refused.status == 1 and "too long" in refused.out.splitlines()[0]
    words = shlex.split(refused.out.splitlines()[-1].replace("DATA", "data.npz"))
    assert words[:2] == ["edgewise", "compress"]
    done = here(f"{shlex.join(words[1:])} --max-macs 40k --threads 1 --html page.html")
    assert done.status == 0 and done.out.startswith("Yes: float.small.tflite is within the limits")
    report = edgewise.check("float.small.tflite", "stm32l4r5", max_latency=1.5)
    assert report.fits and report.model.macs <= 40_000 and accuracy("float.small.tflite") == 1
    assert micro_accepts(Path("float.small.tflite").read_bytes(), 2 * report.targets[0].arena_bytes, invoke=True)
    page = Path("page.html").read_text()
    assert "Accuracy against" in page and "Channels in each layer" in page and "the limit" in page
    assert not [*Path().glob("*.safetensors")]


def test_without_labels_it_distills_an_onnx_file_and_resumes(here):
    edgewise.convert("float.tflite", "float.onnx")
    arguments = "float.onnx", "stm32l4r5", "unlabeled.npy", "out.tflite"
    flags = {"max_macs": 50_000, "methods": ["channels"], "threads": 1, "standalone": True}

    def stop(title, _):
        if title == "Training":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="--resume"):
        edgewise.compress(*arguments, progress=stop, **flags)
    with pytest.raises(EdgewiseError, match="add --resume"):
        edgewise.compress(*arguments, **flags)
    with pytest.raises(EdgewiseError, match="another budget"):
        edgewise.compress(*arguments, resume=True, **flags | {"max_macs": 60_000})
    titles = []
    result = edgewise.compress(*arguments, resume=True, progress=lambda title, _: titles.append(title), **flags)
    assert "Cutting" not in titles and result.trials[0].stage == "cut"
    assert result.passes and not result.has_labels and result.assessment.is_standalone
    assert result.after.cost.macs <= 50_000 and result.after.input_shape == (1, 24, 24, 3)
    assert result.training_samples + result.validation_samples + result.test_samples == 240


def test_int4_saves_flash_where_its_kernels_cost_less_than_that(here, monkeypatch):
    monkeypatch.setattr("edgewise.compression.student._MOST_EPOCHS", 100)
    edgewise.quantize("float.tflite", "data.npz", "int8.tflite")
    flash = edgewise.check("int8.tflite", "stm32l4r5").targets[0].flash_bytes - 1500
    assert here(f"compress int8.tflite --data data.npz --methods int4 {QUICK} --flash {flash}").out.startswith(
        "No: no form"
    )

    net, x = Builder(), noise(300, 4) @ noise(4, 64) / 2
    hidden = net.layer(ops.Dense(activation=RELU), net.input((1, 64)), noise(256, 64) / 8)
    edgewise.quantize(net.model(net.layer(ops.Dense(), hidden, noise(64, 256) / 16)), x, "wide.tflite")
    np.save("x.npy", x)
    flash = edgewise.check("wide.tflite", "stm32l4r5").targets[0].flash_bytes - 12_000
    report = json.loads(here(f"compress wide.tflite --data x.npy --methods int4 {QUICK} --flash {flash} --json").out)
    assert report["passes"] and report["is_quantization_aware"] and all(each["is_int4"] for each in report["layers"])
    assert report["after"]["cost"]["flash_bytes"] <= flash and report["after"]["accuracy"] is None
    old, new = map(edgewise.load, ("wide.tflite", "out.tflite"))
    assert new.graph.inputs[0].type.scale == pytest.approx(old.graph.inputs[0].type.scale)
    feeds = [[quantize(row[None], old.graph.inputs[0].type)] for row in x[:50]]
    before, after = (
        as_real(each.graph.outputs[0], np.array(micro_runs(each.source.content, feeds))) for each in (old, new)
    )
    assert np.sqrt(np.square(after - before).mean()) == pytest.approx(report["after"]["error"], 0.3)
    assert report["after"]["error"] < 0.25 * before.std()


def test_a_least_accuracy_alone_gives_a_smaller_model_or_a_no(here, monkeypatch):
    monkeypatch.setattr("edgewise.compression.search._DESCENT_STEPS", 1)
    flags = f"{QUICK} --min-accuracy 90%"
    done = here(f"compress float.tflite --data data.npz {flags}")
    assert done.status == 0 and "24 test samples are too few to be sure of 90.0%" in done.out
    assert edgewise.load("out.tflite").parameter_bytes < 2500 and accuracy("out.tflite") == 1

    x, y = samples(240)
    np.savez("shuffled.npz", x=x, y=np.random.default_rng(0).permutation(y))
    done = here(f"compress float.tflite --data shuffled.npz {flags} --flash 1MB")
    assert done.status == 1 and done.out.startswith("No: out.tflite fits stm32l4r5, but is")
    assert "nothing was cut" in done.out


def test_a_budget_out_of_reach_is_a_no_before_any_training(here, monkeypatch):
    monkeypatch.delattr("edgewise.compression.examples.Examples.read")
    done = here(f"compress float.tflite --data data.npz --max-macs 1000 {QUICK} --html page.html")
    least = 8 * 8 * 4 * 27 + 4 * 4 * 4 * 36 + 3 * 4
    assert done.status == 1 and not Path("out.tflite").exists() and "No" in Path("page.html").read_text()
    assert f"the least possible needs {least:,} MACs (the limit is 1,000)" in done.out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max-macs lots", "is not a count"),
        ("--time 0", "not a length of time"),
        ("--min-accuracy 90", "not a percentage"),
        ("--methods magic", "no method 'magic'"),
        ("--max-latency 1ms -t tflm-host", "has no estimate of time"),
        ("-o float.tflite", "float.tflite"),
        ("-o out.onnx", ".tflite"),
        ("--data few.npy", "too few"),
    ],
)
def test_bad_input_names_its_cause(here, flags, cause):
    np.save("few.npy", samples(5)[0])
    done = here(f"compress float.tflite --data data.npz {QUICK} {flags}")
    assert done.status == 2 and cause in done.err and not Path("out.tflite").exists()


def test_counts_and_times_read_as_people_write_them():
    assert {units.parse_count(each, "") for each in ("2.74M", "2,740,000", "2740k", "2.74e6", 2740000)} == {2740000}
    assert {units.parse_seconds(each) for each in ("5min", "5 m", "300s", "300", 300.0)} == {300}


@pytest.mark.parametrize("flags", ["", "--standalone"])
def test_fit_removes_the_dead_channels_that_check_finds(command, flags):
    edgewise.quantize(network(dead=8), samples(20)[0], "dead.tflite")
    assert "8 channels cannot change any output" in command("check dead.tflite -t stm32l4r5").out
    done = command(f"fit dead.tflite -t stm32l4r5 -o out.tflite {flags}")
    old, new = map(edgewise.load, ("dead.tflite", "out.tflite"))
    assert "removed 8 channels" in done.out and new.graph.nodes[0].output.shape[-1] == 8
    for inputs in (inputs_for(old, seed) for seed in range(3)):
        np.testing.assert_array_equal(micro(new.source.content, inputs), micro(old.source.content, inputs))


def test_a_limit_on_latency_decides_the_verdict(command, demo_file):
    time = edgewise.check(demo_file, "stm32l4r5").targets[0].latency_ms
    close, far = (edgewise.check(demo_file, "stm32l4r5", max_latency=time * each).targets[0] for each in (1.01, 3))
    assert close.fits and far.fits and [len(each.warnings) for each in (close, far)] == [1, 0]
    assert not edgewise.check(demo_file, "stm32l4r5", max_latency=time * 0.99).fits
    assert "has no estimate of time" in command(f"check {demo_file} -t tflm-host --max-latency 1s").out
    slow = command(f"fit {demo_file} -t stm32l4r5 --max-latency {time / 9}ms -o out.tflite")
    assert slow.status == 1 and "edgewise compress" in slow.out
    least, timely = (
        edgewise.fit(demo_file, "stm32l4r5", "out.tflite", smallest=True, max_latency=each) for each in (None, time)
    )
    assert timely.fits and least.after.latency_ms > time and least.after.arena_bytes < timely.after.arena_bytes
