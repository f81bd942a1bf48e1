"""Detectors in PyTorch, with the layers and the decoding of the published ones, and random weights."""

import torch
from torch import nn


def conv(inputs, outputs, size=1, stride=1, groups=1, *, activated=True):
    layers = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    return nn.Sequential(*layers, *[nn.SiLU()] * activated)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Crossed(nn.Module):
    """C3k: two bottlenecks beside a plain path."""

    def __init__(self, width):
        super().__init__()
        half = width // 2
        blocks = (Residual(conv(half, half, 3), conv(half, half, 3)) for _ in range(2))
        self.deep, self.plain, self.mix = (
            nn.Sequential(conv(width, half), *blocks),
            conv(width, half),
            conv(width, width),
        )

    def forward(self, x):
        return self.mix(torch.cat([self.deep(x), self.plain(x)], 1))


class Stage(nn.Module):
    """C3k2."""

    def __init__(self, inputs, outputs, share=0.5, *, crossed=False):
        super().__init__()
        width = int(outputs * share)
        self.enter, self.leave = conv(inputs, 2 * width), conv(3 * width, outputs)
        self.block = Crossed(width) if crossed else Residual(conv(width, width // 2, 3), conv(width // 2, width, 3))

    def forward(self, x):
        first, second = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([first, second, self.block(second)], 1))


class Pyramid(nn.Module):
    """SPPF."""

    def __init__(self, width):
        super().__init__()
        self.enter, self.leave = conv(width, width // 2), conv(2 * width, width)

    def forward(self, x):
        pooled = [self.enter(x)]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        return self.leave(torch.cat(pooled, 1))


class Attending(nn.Module):
    """C2PSA, with heads of 64 channels."""

    def __init__(self, width):
        super().__init__()
        half = width // 2
        self.enter, self.leave = conv(width, width), conv(width, width)
        self.qkv, self.project = conv(half, width, activated=False), conv(half, half, activated=False)
        self.position = conv(half, half, 3, groups=half, activated=False)
        self.dense = Residual(conv(half, width), conv(width, half, activated=False))

    def forward(self, x):
        kept, x = self.enter(x).chunk(2, 1)
        q, k, v = self.qkv(x).reshape(1, x.shape[1] // 64, 128, -1).split([32, 32, 64], 2)
        weights = (q.transpose(-2, -1) @ k * 32**-0.5).softmax(-1)
        mixed = (v @ weights.transpose(-2, -1)).reshape(x.shape) + self.position(v.reshape(x.shape))
        return self.leave(torch.cat([kept, self.dense(x + self.project(mixed))], 1))


def centers(rows, columns):
    """[2, rows * columns], x first."""
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T.flip(0) + 0.5


class DistributionHead(nn.Module):
    """Of YOLOv8 and YOLO11: [1, 4 + classes, boxes]."""

    def __init__(self, boxes, scores, size, bins):
        super().__init__()
        self.boxes, self.scores, self.size, self.bins = nn.ModuleList(boxes), nn.ModuleList(scores), size, bins
        self.mean = nn.Conv2d(bins, 1, 1, bias=False)
        self.mean.weight.data = torch.arange(float(bins)).view(1, bins, 1, 1)

    def forward(self, maps):
        raw = [torch.cat([box(x), score(x)], 1) for x, box, score in zip(maps, self.boxes, self.scores, strict=True)]
        grids = [tuple(map(int, each.shape[2:])) for each in raw]
        points = torch.cat([centers(*grid) for grid in grids], 1)[None]
        strides = torch.cat([torch.full((rows * columns,), self.size / rows) for rows, columns in grids])
        joined = torch.cat([each.flatten(2) for each in raw], 2)
        boxes, scores = joined.split([4 * self.bins, int(joined.shape[1]) - 4 * self.bins], 1)
        before, after = (
            self.mean(boxes.reshape(1, 4, self.bins, -1).transpose(2, 1).softmax(1)).reshape(1, 4, -1).chunk(2, 1)
        )
        first, last = points - before, points + after
        return torch.cat([torch.cat([(first + last) / 2, last - first], 1) * strides, scores.sigmoid()], 1)


class AnchorHead(nn.Module):
    """Of YOLOv5: [1, boxes, 5 + classes]."""

    def __init__(self, widths, classes, size):
        super().__init__()
        self.layers, self.size = nn.ModuleList(nn.Conv2d(each, 3 * (5 + classes), 1) for each in widths), size

    def forward(self, maps):
        found = []
        for x, layer in zip(maps, self.layers, strict=True):
            rows, columns = map(int, x.shape[2:])
            stride, y = self.size / rows, layer(x).reshape(1, 3, -1, rows, columns).permute(0, 1, 3, 4, 2).sigmoid()
            anchors = stride * torch.tensor([[1.2, 1.6], [2, 3.7], [4.1, 2.9]]).view(1, 3, 1, 1, 2)
            xy, wh, scores = y.split([2, 2, int(y.shape[4]) - 4], 4)
            xy = (xy * 2 + centers(rows, columns).T.reshape(1, 1, rows, columns, 2) - 1) * stride
            found.append(torch.cat([xy, (wh * 2) ** 2 * anchors, scores], 4).reshape(1, 3 * rows * columns, -1))
        return torch.cat(found, 1)


class PriorHead(nn.Module):
    """Of SSD: scores [1, boxes, 1 + classes] with the background first, and corners [1, boxes, 4] from 0 to 1."""

    def __init__(self, widths, classes):
        super().__init__()
        self.boxes = nn.ModuleList(nn.Conv2d(each, 2 * 4, 3, padding=1) for each in widths)
        self.scores = nn.ModuleList(nn.Conv2d(each, 2 * (1 + classes), 3, padding=1) for each in widths)

    def forward(self, maps):
        def listed(layers):
            raw = (layer(x).permute(0, 2, 3, 1) for layer, x in zip(layers, maps, strict=True))
            return torch.cat([each.reshape(1, -1, int(each.shape[3]) // 2) for each in raw], 1)

        grids = [tuple(map(int, x.shape[2:])) for x in maps]
        points = torch.cat([centers(*grid).T.repeat_interleave(2, 0) / torch.tensor(grid[::-1]) for grid in grids])
        sizes = torch.cat([torch.tensor([[2.0, 2], [3, 1.5]]).repeat(rows * cols, 1) / rows for rows, cols in grids])
        offsets = listed(self.boxes)
        middle, size = offsets[..., :2] * 0.1 * sizes + points, (offsets[..., 2:] * 0.2).exp() * sizes
        return listed(self.scores).softmax(2), torch.cat([middle - size / 2, middle + size / 2], 2)


class Small(nn.Module):
    """Two scales, for any of the heads."""

    def __init__(self, family, size=64, classes=3):
        super().__init__()
        self.fine, self.coarse = (
            nn.Sequential(conv(3, 8, 3, 2), conv(8, 8, 3, 2), conv(8, 16, 3, 2)),
            conv(16, 16, 3, 2),
        )
        if family == "yolov8":
            self.head = DistributionHead(*([nn.Conv2d(16, n, 1) for _ in "12"] for n in (32, classes)), size, 8)
        else:
            self.head = AnchorHead((16, 16), classes, size) if family == "yolov5" else PriorHead((16, 16), classes)

    def forward(self, x):
        return self.head([fine := self.fine(x), self.coarse(fine)])


class Yolo11n(nn.Module):
    """2.6 million parameters."""

    def __init__(self, size=320, classes=80):
        super().__init__()
        stem = conv(3, 16, 3, 2), conv(16, 32, 3, 2), Stage(32, 64, 0.25), conv(64, 64, 3, 2), Stage(64, 128, 0.25)
        self.p3, self.p4 = nn.Sequential(*stem), nn.Sequential(conv(128, 128, 3, 2), Stage(128, 128, crossed=True))
        self.p5 = nn.Sequential(conv(128, 256, 3, 2), Stage(256, 256, crossed=True), Pyramid(256), Attending(256))
        self.up4, self.up3, self.to4, self.to5 = (
            Stage(384, 128),
            Stage(256, 64),
            conv(64, 64, 3, 2),
            conv(128, 128, 3, 2),
        )
        self.down4, self.down5 = Stage(192, 128), Stage(384, 256, crossed=True)
        boxes = [nn.Sequential(conv(n, 64, 3), conv(64, 64, 3), nn.Conv2d(64, 64, 1)) for n in (64, 128, 256)]
        scores = [
            nn.Sequential(conv(n, n, 3, groups=n), conv(n, 80), conv(80, 80, 3, groups=80), conv(80, 80))
            for n in (64, 128, 256)
        ]
        self.head = DistributionHead(boxes, [each.append(nn.Conv2d(80, classes, 1)) for each in scores], size, 16)

    def forward(self, x):
        def doubled(each):
            return nn.functional.interpolate(each, scale_factor=2.0)

        p5 = self.p5(p4 := self.p4(p3 := self.p3(x)))
        p4 = self.up4(torch.cat([doubled(p5), p4], 1))
        p3 = self.up3(torch.cat([doubled(p4), p3], 1))
        p4 = self.down4(torch.cat([self.to4(p3), p4], 1))
        return self.head([p3, p4, self.down5(torch.cat([self.to5(p4), p5], 1))])


def settled(module, pictures):
    """With the batch norms' statistics of those pictures, so that every layer's output has a trained one's scale.

    Their shifts keep most units active. Otherwise a deep random network is chaotic, as no trained one is.
    """
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            layer.weight.data.fill_(0.5)
            layer.bias.data.fill_(1)
    with torch.no_grad():
        for picture in pictures:
            module.train()(torch.from_numpy(picture[None]).contiguous())
    return module.eval()
