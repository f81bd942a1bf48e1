"""A small YOLOv8 in ONNX, and labeled pictures for it."""

import json

import numpy as np
from PIL import Image

from support.onnx_models import noise, parsed, runtime_outputs

SIZE, CLASSES = 64, ["cat", "dog", "bird"]
YOLO = """net (float[1, 3, 64, 64] picture) => (float[1, 7, 80] found) {
    coarse = Conv <strides = [8, 8]> (picture, w0, b0)
    fine_map = Relu(coarse)
    coarser = Conv <strides = [2, 2]> (fine_map, w1)
    coarse_map = Relu(coarser)
    fine_raw = Conv(fine_map, w2, b2)
    coarse_raw = Conv(coarse_map, w2, b2)
    fine_rows = Reshape(fine_raw, rows)
    coarse_rows = Reshape(coarse_raw, rows)
    raw = Concat <axis = 2> (fine_rows, coarse_rows)
    bins, logits = Split <axis = 1> (raw, sizes)
    by_side = Reshape(bins, sides)
    turned = Transpose <perm = [0, 2, 1, 3]> (by_side)
    shares = Softmax <axis = 1> (turned)
    means = Conv(shares, counting)
    distances = Reshape(means, four_rows)
    before, after = Split <axis = 1> (distances)
    first = Sub(centers, before)
    last = Add(centers, after)
    both = Add(first, last)
    middle = Div(both, two)
    extent = Sub(last, first)
    in_cells = Concat <axis = 1> (middle, extent)
    boxes = Mul(in_cells, strides)
    scores = Sigmoid(logits)
    found = Concat <axis = 1> (boxes, scores)
}"""


def yolo():
    cells = np.concatenate([np.indices((n, n)).reshape(2, -1)[::-1] + 0.5 for n in (8, 4)], 1)[None]
    first = noise(12, 3, 1, 1) * np.ones((8, 8), np.float32) / 24
    floats = {
        "w0": first,
        "b0": -first.sum((1, 2, 3)) / 2,
        "w1": noise(12, 12, 2, 2) / 6,
        "w2": noise(19, 12, 1, 1) / 2,
    }
    floats |= {"b2": [0] * 16 + [-3] * 3, "counting": np.arange(4).reshape(1, 4, 1, 1), "centers": cells}
    floats |= {"two": 2, "strides": [8] * 64 + [16] * 16}
    whole = {"rows": [1, 19, -1], "sizes": [16, 3], "sides": [1, 4, 4, 80], "four_rows": [1, 4, 80]}
    constants = {n: np.array(a, np.float32) for n, a in floats.items()} | {n: np.array(a) for n, a in whole.items()}
    proto = parsed(YOLO, **constants)
    proto.metadata_props.add(key="names", value=repr(dict(enumerate(CLASSES))))
    return proto.SerializeToString()


def picture(seed):
    return noise(8, 8, 3, seed=seed, dtype=np.uint8).repeat(8, 0).repeat(8, 1)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppressed(corners, scores, least, most_overlap):
    """Rows of left, top, right, bottom, score and class, by the plainest greedy method."""
    kept = []
    for i in sorted(np.flatnonzero(scores.max(1) >= least), key=lambda i: -scores[i].max()):
        row = np.array([*corners[i], scores[i].max(), scores[i].argmax()])
        if not any(other[5] == row[5] and overlap(other[:4], row[:4]) > most_overlap for other in kept):
            kept.append(row)
    return np.reshape(kept, (-1, 6))


def objects(content, pixels, least=0.3, most_overlap=0.7):
    """What the model itself finds, in ONNX Runtime."""
    rows = runtime_outputs(content, [(pixels.transpose(2, 0, 1)[None] / 255).astype(np.float32)])[0][0].T
    corners = np.concatenate([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1) / SIZE
    return suppressed(corners, rows[:, 4:], least, most_overlap)


def write_project(folder, count=24):
    """yolo.onnx, and `pets` with the model's own detections for labels, in both forms."""
    (folder / "yolo.onnx").write_bytes(content := yolo())
    coco = {"images": [], "annotations": [], "categories": [{"id": 7 - i, "name": n} for i, n in enumerate(CLASSES)]}
    for part in ("images", "labels"):
        (folder / "pets" / part / "val").mkdir(parents=True)
    for seed in range(count):
        Image.fromarray(picture(seed)).save(folder / f"pets/images/val/{seed}.png")
        rows = [(int(row[5]), row[:2], row[2:4] - row[:2]) for row in objects(content, picture(seed))]
        lines = (" ".join(map(str, [kind, *(start + size / 2), *size])) for kind, start, size in rows)
        (folder / f"pets/labels/val/{seed}.txt").write_text("\n".join(lines))
        coco["images"].append({"id": seed, "file_name": f"{seed}.png", "width": SIZE, "height": SIZE})
        for kind, start, size in rows:
            coco["annotations"].append(
                {"image_id": seed, "category_id": 7 - kind, "bbox": [*start * SIZE, *size * SIZE]}
            )
    (folder / "boxes.json").write_text(json.dumps(coco))
    return content
