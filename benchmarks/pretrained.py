"""Two pretrained models from Hugging Face, through the commands that a user would type, with the real tools as judges.

ResNet-18 must be wholly on the Edge TPU (predicted) and on the Ethos-U55 (compiled by Vela). MiniLM must keep its
sentences' embeddings in LiteRT. Needs the `oracles` and `hub` extras. Exits 1 if either falls short.
"""

import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download
from judges import compiled_by_vela, timed_command
from quantizing import write_pictures
from safetensors.torch import load_file
from tokenizers import Padding, Tokenizer, Truncation
from torch import nn

RESNET, MINILM = "timm/resnet18.a1_in1k", "Xenova/all-MiniLM-L6-v2"
TOKENS, LEAST_COSINE, MOST_BYTES = 64, 0.98, 30e6
DOCS = Path(__file__).parent.parent / "docs"


class Block(nn.Module):
    """The attributes have the names of the checkpoint's tensors."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        halving = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*halving * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.act1, net.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for i, width in enumerate((64, 128, 256, 512), 1):
        net.add_module(f"layer{i}", nn.Sequential(Block(max(width // 2, 64), width), Block(width, width)))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    return net.eval()


def resnet_holds(scratch):
    source, pictures = scratch / "resnet18.onnx", scratch / "pictures"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(resnet18(), (torch.zeros(1, 3, 224, 224),), source, dynamo=False)
    write_pictures(pictures, 64)
    config = json.loads(Path(hf_hub_download(RESNET, "config.json")).read_text())["pretrained_cfg"]
    flags = ["--data", pictures, *(f"--{key}={','.join(map(str, config[key]))}" for key in ("mean", "std"))]
    left = []
    for target in ("edgetpu", "ethos-u55-128"):
        seconds, report = timed_command("fit", source, "-t", target, *flags, "-o", path := scratch / f"{target}.tflite")
        on_cpu = report["after"]["fallback"] if target == "edgetpu" else compiled_by_vela(path, target).on_cpu
        judge, error = (
            "predicted" if target == "edgetpu" else "Vela",
            report["prepared"]["quantization"]["quality"]["error"],
        )
        print(f"{RESNET} on {target}: {len(on_cpu)} on the CPU ({judge}), error {error:.1%}, fit in {seconds:.0f} s")
        left += on_cpu
    return not left


def sentences():
    """Of this project's manual."""
    prose = " ".join(" ".join(path.read_text().split()) for path in sorted(DOCS.glob("*.md")))
    return re.findall(r"(?<=\. )[A-Z][a-z,' ]{40,200}\.", prose)


def embedding(states, mask):
    """As sentence-transformers pools."""
    mean = states[0, mask[0] > 0].mean(0)
    return mean / np.linalg.norm(mean)


def minilm_holds(scratch):
    source, tokenizer = (
        hf_hub_download(MINILM, "onnx/model.onnx"),
        Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")),
    )
    lengths = {"padding": Padding(length=TOKENS), "truncation": Truncation(TOKENS)}
    encoded = tokenizer.compile().encode_batch(sentences()[:300], **lengths)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    arrays = {name: np.array([getattr(each, field) for each in encoded]) for name, field in fields.items()}
    np.savez(data := scratch / "sentences.npz", **{name: array[::3] for name, array in arrays.items()})
    shapes = [word for name in fields for word in ("--shape", f"{name}=1x{TOKENS}")]
    path = scratch / "minilm.tflite"
    seconds, report = timed_command("fit", source, "-t", "raspberry-pi-4", "--data", data, *shapes, "-o", path)
    original, runner = onnxruntime.InferenceSession(source), Interpreter(str(path)).get_signature_runner()
    types, cosines = {name: each["dtype"] for name, each in runner.get_input_details().items()}, []
    for i in (i for i in range(len(encoded)) if i % 3):
        inputs = {name: array[i : i + 1] for name, array in arrays.items()}
        ((name, states),) = runner(**{name: array.astype(types[name]) for name, array in inputs.items()}).items()
        scale, zero_point = runner.get_output_details()[name]["quantization"]
        ours = embedding((states.astype(np.float32) - zero_point) * (scale or 1), inputs["attention_mask"])
        cosines.append(ours @ embedding(original.run(None, inputs)[0], inputs["attention_mask"]))
    print(
        f"{MINILM} on raspberry-pi-4: {path.stat().st_size / 1e6:.1f} MB, fit in {seconds:.0f} s; cosine in LiteRT "
        f"{np.mean(cosines):.4f} on average and {min(cosines):.4f} at least, on {len(cosines)} unseen sentences"
    )
    for step in report["prepared"]["quantization"]["steps"]:
        print(f"  It {step['summary']}.")
    return min(cosines) >= LEAST_COSINE and path.stat().st_size <= MOST_BYTES


def main():
    with tempfile.TemporaryDirectory() as name:
        return int(not all([resnet_holds(Path(name)), minilm_holds(Path(name))]))


if __name__ == "__main__":
    sys.exit(main())
