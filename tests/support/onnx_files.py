"""ONNX models that between them use each part of the format."""

import numpy as np
import onnx
from onnx import numpy_helper

from support.onnx_models import noise, parsed


def classifier():
    text = """
    g (float[N, 2, H, W] x) => (float[N, 5] y) <float[N, 3, H, W] a> {
        a = Conv(x, w)
        offset = Constant<value = float[1] {0.5}>()
        b = Add(a, offset)
        c = ReduceMean<axes = [2, 3], keepdims = 0>(b)
        y = MatMul(c, head)
    }"""
    proto = parsed(text, w=noise(3, 2, 1, 1), head=noise(3, 5), unused=noise(2))
    proto.doc_string, proto.graph.doc_string, proto.graph.node[0].doc_string = "model", "graph", "node"
    proto.metadata_props.add(key="labels", value="a,b")
    return proto


def branches():
    text = """
    g (float[1, 2, 4, 4] x, bool outer, bool inner) => (float[1, 2, 4, 4] y) {
        r = Relu(x)
        y = If(outer) <
            then_branch = a () => (float[1, 2, 4, 4] t) {
                t = If(inner) <
                    then_branch = b () => (float[1, 2, 4, 4] u) { u = Mul(r, w) },
                    else_branch = c () => (float[1, 2, 4, 4] u) { u = Neg(x) }>
            },
            else_branch = d () => (float[1, 2, 4, 4] t) <float[1] own = {3}> { t = Add(x, own) }>
    }"""
    return parsed(text, w=noise(4))


def functions():
    return parsed("""
    g (float[1, 2, 4, 4] x, bool flag) => (float[1, 2, 4, 4] y) {
        a = local.Twice<slope = 0.5>(x)
        b = local.Twice(a)
        y = local.Choose(flag, b)
    }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Twice <slope: float = 0.25> (p) => (q) { m = local.Leak<slope: float = @slope>(p)  q = Add(m, m) }
    <domain: "local", opset_import: ["": 17]>
    Leak <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
    <domain: "local", opset_import: ["": 17]>
    Choose (c, p) => (q) {
        q = If(c) <then_branch = a () => (t) { t = Abs(p) }, else_branch = b () => (e) { e = Neg(p) }>
    }""")


def loop():
    return parsed("""
    g (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y, float[3] sums) <int64 turns = {3}> {
        y, sums = Loop(turns, , x) <body = b (int64 i, bool c, float[1, 2, 4, 4] s) => (bool d, t, total) {
            d = Identity(c)
            t = Mul(s, x)
            total = ReduceSum<keepdims = 0>(t)
        }>
    }""")


def unknown():
    text = "g (float[N, 4] x) => (float[N, 4] y) <float[N, 4] a> { a = local.Mystery<depth = 3>(x)  y = Relu(a) }"
    return parsed(text)


def sparse(indices=((0, 1), (1, 3))):
    proto = parsed("g (float[1, 2, 4, 4] x) => (float[1, 2, 4, 2] y) { t = Transpose(w)  y = MatMul(x, t) }")
    values, places = numpy_helper.from_array(np.float32([2, -3]), "w"), numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 4]))
    return proto


def listing_constants():
    proto = classifier()
    proto.ir_version = 3
    for tensor in proto.graph.initializer:
        proto.graph.input.insert(0, onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return proto


MAKERS = [classifier, branches, functions, loop, unknown, sparse, listing_constants]
