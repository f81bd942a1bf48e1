"""The functions take what a user has in hand, and their results show themselves."""

import html
import io
import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgewise
from edgewise import EdgewiseError, ops
from edgewise.data import batches

from support.runtimes import assert_agree

X = np.random.default_rng(0).uniform(0, 1, (50, 4, 4, 2)).astype(np.float32)
Y = np.arange(50) % 3


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, net = np.random.default_rng(0), edgewise.Builder()
    x = net.layer(ops.Conv(), net.input((1, 4, 4, 2), name="x"), rng.normal(size=(8, 3, 3, 2)))
    edgewise.save(
        net.model(net.layer(ops.Dense(), net.apply(ops.Mean(), x, [1, 2]), rng.normal(size=(3, 8)))), "a.tflite"
    )
    np.savez("data.npz", x=X, y=Y), np.save("one.npy", X[:1])


def quantized():
    return edgewise.quantize("a.tflite", "data.npz", "q.tflite").output


CALLS = {
    "check a.tflite --html page": lambda: edgewise.check("a.tflite"),
    "check a.tflite -t rp2040 --html page": lambda: edgewise.check("a.tflite", "rp2040"),
    "fit a.tflite -t rp2040 -o b.tflite --html page": lambda: edgewise.fit("a.tflite", "rp2040", "b.tflite"),
    "split a.tflite -t rp2040 -n 2 --html page": lambda: edgewise.split("a.tflite", "rp2040", 2),
    "run a.tflite -i one.npy": lambda: edgewise.run("a.tflite", "one.npy"),
    "convert a.tflite -o a.onnx": lambda: edgewise.convert("a.tflite", "a.onnx"),
    "quantize a.tflite --data data.npz -o q.tflite": lambda: edgewise.quantize("a.tflite", "data.npz", "q.tflite"),
    "compare a.tflite q.tflite --html page": lambda: edgewise.compare("a.tflite", quantized()),
    "evaluate a.tflite --data data.npz --html page": lambda: edgewise.evaluate("a.tflite", "data.npz"),
    "export a.tflite -t rp2040 -o c": lambda: edgewise.export("a.tflite", "rp2040", "c"),
    "targets": edgewise.targets,
    "targets rp2040": lambda: edgewise.targets("rp2040"),
    "demo": edgewise.demo,
}


@pytest.mark.parametrize("line", CALLS)
def test_a_result_prints_its_commands_report_and_shows_its_page(line, files, command):
    result = pickle.loads(pickle.dumps(CALLS[line]())) if line.startswith("targets") else CALLS[line]()
    assert f"{result}\n" == command(line).out
    assert "\n" not in repr(result) and len(repr(result)) < 250
    shown = result._repr_html_()
    if "--html" in line:
        assert html.unescape(re.search('srcdoc="([^"]*)"', shown)[1]) == Path("page").read_text("utf-8")
    else:
        assert html.unescape(re.sub("<[^>]*>", "", shown)).rstrip() == str(result)


def test_the_other_results_show_themselves_too(files):
    parts = edgewise.split("a.tflite", "rp2040", 2, "parts").manifest
    timed = [edgewise.bench(each, runs=3) for each in ("a.tflite", parts)]
    smallest = edgewise.compress("a.tflite", "rp2040", (X, Y), "c.tflite", max_macs=1)
    for result in [*timed, smallest, edgewise.train("a.tflite", (X, Y), "t.tflite", epochs=1)]:
        assert repr(result) == f"<{type(result).__name__}: {str(result).splitlines()[0]}>"
        assert result._repr_html_().startswith(("<iframe", "<pre"))
    assert repr(edgewise.load("a.tflite")) == "<Model 'a.tflite': tflite, 3 operators, float32 1x4x4x2 -> float32 1x3>"


def test_a_name_stays_text_in_a_notebook(files):
    net = edgewise.Builder()
    model = net.model(net.apply(ops.Relu(), net.input([2]), name='"><script>alert(1)</script>'))
    text, frame = (
        each._repr_html_() for each in (edgewise.run(model, np.ones(2, "f")), edgewise.check(model, "rp2040"))
    )
    for shown in (text, html.unescape(frame)):
        assert "alert(1)" in shown and "<script>alert" not in shown


def test_a_model_may_be_bytes_a_file_or_a_protocol_buffer(files):
    edgewise.convert(content := Path("a.tflite").read_bytes(), "a.onnx", keep_layout=True)
    expected = edgewise.compile("a.tflite").run([X[:1]])
    for model in (content, bytearray(content), memoryview(content), io.BytesIO(content), onnx.load("a.onnx")):
        assert_agree([edgewise.run(model, X[:1]).outputs[0].array], expected)
    assert edgewise.evaluate([content, onnx.load("a.onnx")], (X, Y)).models[1].samples == 50
    assert edgewise.evaluate(content, (X, Y)).samples == 50
    assert edgewise.Trainer(content).step(X, Y) == edgewise.Trainer(edgewise.load("a.tflite")).step([X], [Y])
    assert edgewise.check(content, "ethos-u55-128").targets[0].next_command.startswith("edgewise fit MODEL -t ")


class Indexed:
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index % len(X)], int(Y[index % len(X)])


FORMS = {
    "a pair": lambda: (X, Y),
    "the bytes of an .npz": lambda: Path("data.npz").read_bytes(),
    "a list of pairs": lambda: [(X[:30], Y[:30]), (X[30:], Y[30:])],
    "a generator, down to a batch of one": lambda: ((X[i : i + 7], Y[i : i + 7]) for i in range(0, 50, 7)),
    "dicts": lambda: ({"labels": Y[i : i + 8], "image": X[i : i + 8]} for i in range(0, 50, 8)),
    "lone samples": lambda: zip(X, Y.tolist(), strict=True),
    "a data set with indices": Indexed,
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_hand_gives_what_its_file_does(form, files):
    for name, data in (("file", lambda: "data.npz"), ("hand", FORMS[form])):
        edgewise.train("a.tflite", data(), f"{name}.tflite", epochs=1, validation_data=data())
        edgewise.quantize(f"{name}.tflite", data(), f"{name}8.tflite")
    assert Path("hand8.tflite").read_bytes() == Path("file8.tflite").read_bytes()
    theirs, ours = (edgewise.evaluate(["a.tflite", "hand8.tflite"], data) for data in ("data.npz", FORMS[form]()))
    assert ours.models == theirs.models


@pytest.mark.parametrize(
    "data", [[X], [X[:25], X[25:]], list(X), [[x[None]] for x in X]], ids=["one", "two", "lone", "lists"]
)
def test_unlabeled_batches_are_all_used(data, files):
    assert edgewise.compare("a.tflite", "a.tflite", data).samples == 50


def test_run_gives_a_row_for_each_sample_of_the_batches(files):
    engine = edgewise.compile("a.tflite")
    (rows,) = edgewise.run("a.tflite", FORMS["dicts"]()).outputs
    assert_agree([rows.array], [np.concatenate([engine.run(x[None])[0] for x in X])])


def test_an_endless_generator_serves_to_calibrate_and_is_refused_for_training(files, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BATCHES", 100)
    assert edgewise.quantize("a.tflite", itertools.cycle([X]), "q.tflite", samples=60).passes
    with pytest.raises(EdgewiseError, match=r"has not ended after 5,050 samples.*islice"):
        edgewise.train("a.tflite", itertools.cycle([(X, Y)]), "t.tflite")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: edgewise.check(42), "this int is not a model; give a path, a file's bytes"),
        (lambda: edgewise.load(X), "this numpy.ndarray is not a model"),
        (lambda: edgewise.bench(None), "this NoneType is not a model"),
        (lambda: edgewise.load("a.tflite", example_inputs=X), "is for a PyTorch module"),
        (lambda: edgewise.check("a.tflite", 42), "`target` cannot be this int; give a Target or a string or a path"),
        (lambda: edgewise.check("a.tflite", [None]), "`target` cannot be this list"),
        (lambda: edgewise.check("a.tflite", ram=[1]), "is not a size"),
        (lambda: edgewise.fit("a.tflite", "rp2040", None), "`output` cannot be this NoneType; give a string or a path"),
        (lambda: edgewise.save("a.tflite", "b.tflite"), "`model` cannot be this str; give a Model"),
        (lambda: edgewise.Engine("a.tflite"), "Engine: `model` cannot be this str"),
        (lambda: edgewise.compile("a.tflite", threads="2"), "`threads` cannot be this str; give a whole number"),
        (lambda: edgewise.bench("a.tflite", runs="5"), "`runs` cannot be this str"),
        (lambda: edgewise.Trainer("a.tflite", batch_size="8"), "`batch_size` cannot be this str"),
        (lambda: edgewise.compile("a.tflite").run(None), "give arrays or tensors"),
        (lambda: edgewise.compile("a.tflite").run([object()]), "this object is not an array"),
        (lambda: edgewise.Trainer("a.tflite").step(X, None), "this NoneType is not an array"),
        (lambda: edgewise.quantize("a.tflite", lambda: X, "q.tflite"), "this function is not data; .*DataLoader"),
        (lambda: edgewise.evaluate("a.tflite", ["a.png", "b.png", "c.png"]), "holds a str where a batch should be"),
        (lambda: edgewise.evaluate("a.tflite", iter([])), "gives no samples"),
        (lambda: edgewise.evaluate("a.tflite", iter([(X, Y), (X[:, :2], Y)])), "batch 1 has samples of"),
        (lambda: edgewise.evaluate("a.tflite", iter([(X, Y[1:])])), r"batch 0 have \[49, 50\] samples"),
    ],
)
def test_anything_else_is_refused_with_what_is_accepted(call, message, files):
    with pytest.raises(EdgewiseError, match=message):
        call()


@pytest.mark.oracle
def test_a_pytorch_module_tensors_and_a_data_loader_are_taken_as_they_are(tmp_path):
    torch = pytest.importorskip("torch")
    nn, x, y = torch.nn, torch.tensor(X).permute(0, 3, 1, 2), torch.tensor(Y)
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 3))
    module[1].eval()
    model = edgewise.load(module, example_inputs=x[:1])
    assert [each.training for each in module] == [True, False, True, True, True]
    expected = module.eval()(x).detach().numpy()
    assert_agree(edgewise.compile(model).run(x[:1].clone().requires_grad_()), [expected[:1]])
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=7)
    for data in (loader, loader.dataset, (x, y)):
        assert edgewise.evaluate(model, data).accuracy == pytest.approx((expected.argmax(1) == Y).mean())
    assert edgewise.train(model, loader, tmp_path / "tuned.onnx", epochs=1).preparation.samples == 45
    loss = edgewise.Trainer(model).step(x.bfloat16(), y)
    assert loss == pytest.approx(nn.functional.cross_entropy(module(x.bfloat16().float()), y).item(), rel=1e-4)
    with pytest.raises(EdgewiseError, match="Sequential: a PyTorch module has no shapes"):
        edgewise.evaluate(module, loader)
    with pytest.raises(EdgewiseError, match="PyTorch cannot export it"):
        edgewise.load(module, example_inputs=torch.zeros(1, 5))
