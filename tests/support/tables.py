"""TFLite files made straight from the schema, without edgewise."""

import io
import zipfile

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.runtimes import packed

OPERATOR, TYPE, OPTIONS = schema.BuiltinOperator, schema.TensorType, schema.BuiltinOptions


def code(number, custom=None):
    return schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number, customCode=custom)


def tensor(name, shape=(1, 40), kind=TYPE.FLOAT32, **more):
    return schema.TensorT(shape=list(shape), type=kind, name=name, **more)


def branching_model():
    """y = tanh(x) + c if the flag is set, and logistic(x) + c if not; with a signature and metadata."""

    def branch(name, opcode):
        operators = [schema.OperatorT(opcode, [0], [1])]
        return schema.SubGraphT([tensor(f"{name}_in"), tensor(f"{name}_out")], [0], [1], operators, name)

    main = schema.SubGraphT(
        [
            tensor("flag", [1], TYPE.BOOL),
            tensor("x"),
            tensor("chosen"),
            tensor("c", buffer=1),
            tensor("y"),
            tensor("unused", [99]),
        ],
        [0, 1],
        [4],
        [
            schema.OperatorT(0, [0, 1], [2], OPTIONS.IfOptions, schema.IfOptionsT(1, 2)),
            schema.OperatorT(3, [2, 3], [4], OPTIONS.AddOptions, schema.AddOptionsT()),
        ],
        "main",
    )
    inputs = [schema.TensorMapT("features", 1), schema.TensorMapT("use_tanh", 0)]
    return schema.ModelT(
        version=3,
        operatorCodes=[code(OPERATOR.IF), code(OPERATOR.TANH), code(OPERATOR.LOGISTIC), code(OPERATOR.ADD)],
        subgraphs=[main, branch("then", 1), branch("else", 2)],
        description="two ways",
        buffers=[
            schema.BufferT(),
            schema.BufferT(np.arange(40, dtype=np.float32).view(np.uint8)),
            schema.BufferT(list(b"odd")),
        ],
        metadata=[schema.MetadataT("note", 2)],
        signatureDefs=[schema.SignatureDefT(inputs, [schema.TensorMapT("result", 4)], "serve", 0)],
    )


def custom_model(name="Mystery"):
    """x -> a custom operator with state -> relu, under a name that is not UTF-8."""
    tensors = [tensor(b"x\xff"), tensor("memory", isVariable=True), tensor("hidden"), tensor("y")]
    operators = [
        schema.OperatorT(0, [0, -1, 1], [2], customOptions=list(b"\x01\x02\x03")),
        schema.OperatorT(1, [2], [3]),
    ]
    graph = schema.SubGraphT(tensors, [0], [3], operators)
    return schema.ModelT(3, [code(OPERATOR.CUSTOM, name), code(OPERATOR.RELU)], [graph], buffers=[schema.BufferT()])


def with_labels(table):
    file = io.BytesIO(packed(table))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "yes\nno\n")
    return file.getvalue()
