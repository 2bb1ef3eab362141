"""Seeded damage to files, to JSON and to ONNX models."""

import copy
import math

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

INTEGERS = (0, 1, -1, 2, 3, -2, 7, -5, 64, 1000, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 1e-40, 3e38, math.inf, -math.inf, math.nan)
JSON_VALUES = (
    None, True, 0, -1, 7, 2**70, 1.5, math.inf, math.nan, "", "x", "../x", "a\0b", "\ud800",
    [], [None], [[1]], ["x"], {}, {"x": 1},
)  # fmt: skip


def lfs_pointer(path):
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")


def damaged_json(content, rng):
    """A copy with one value replaced, removed or repeated."""
    root = [copy.deepcopy(content)]
    holder, key = rng.choice(list(_places(root)))
    action = rng.random()
    if action < 0.2 and holder is not root:
        del holder[key]
    elif action < 0.3 and isinstance(holder, list):
        holder.append(holder[key])
    else:
        holder[key] = rng.choice(JSON_VALUES)
    return root[0]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def damaged_bytes(content, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.2 else data)


def damaged_model(model, rng):
    damaged = onnx.ModelProto()
    damaged.CopyFrom(model)
    for change in rng.choices(_CHANGES, k=rng.choice([1, 1, 2])):
        change(damaged, rng)
    return damaged


def _attribute(model, rng):
    nodes = [node for node in model.graph.node if node.attribute]
    if not nodes:
        return
    node = rng.choice(nodes)
    attribute = rng.choice(node.attribute)
    action = rng.random()
    if action < 0.15:
        node.attribute.remove(attribute)
    elif action < 0.3:
        attribute.type = rng.choice(AttributeProto.AttributeType.values())
    elif attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(INTEGERS)
    else:
        attribute.i, attribute.f, attribute.s = rng.choice(INTEGERS), rng.choice(FLOATS), b"\xff"


def _tensors(model):
    held = (a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))
    return [*model.graph.initializer, *held]


def _tensor(model, rng):
    tensor, action = rng.choice(_tensors(model)), rng.randrange(5)
    if action == 0:
        tensor.data_type = rng.randrange(30)
    elif action == 1:
        tensor.raw_data = tensor.raw_data[: rng.randrange(len(tensor.raw_data) + 1)]
    elif action == 2:
        tensor.dims[:1] = [rng.choice(INTEGERS)]
    elif action == 3:
        tensor.dims[:] = rng.choice([[*tensor.dims, 1], [1, *tensor.dims], tensor.dims[::-1]])
    else:
        tensor.data_location = TensorProto.EXTERNAL
        key = rng.choice(["location", "offset", "length"])
        tensor.external_data.add(key=key, value=rng.choice(["", ".", "-1", "x", "9" * 30]))


def _integer(model, rng):
    """Axes, shapes and limits."""
    tensors = [
        tensor
        for tensor in _tensors(model)
        if tensor.data_type == TensorProto.INT64 and 0 < len(tensor.raw_data) <= 64
    ]
    if tensors:
        tensor = rng.choice(tensors)
        values = [
            int(n) for n in np.frombuffer(tensor.raw_data, np.int64, len(tensor.raw_data) // 8)
        ]
        at = rng.randrange(len(values) + 1)
        values[at : at + 1] = rng.choices(INTEGERS, k=rng.choice([1, 1, 1, 0]))
        array = np.array(values, np.int64)
        is_scalar = not tensor.dims and len(values) == 1
        tensor.CopyFrom(numpy_helper.from_array(array[0] if is_scalar else array, tensor.name))


def _declaration(model, rng):
    graph = model.graph
    value = rng.choice(
        rng.choice([graph.input, graph.input, graph.output, graph.value_info or graph.input])
    )
    dims, action = value.type.tensor_type.shape.dim, rng.randrange(9)
    if action == 0:
        value.type.tensor_type.elem_type = rng.randrange(30)
    elif action == 1:
        value.ClearField(rng.choice(["type", "name"]))
    elif action == 2:
        value.type.CopyFrom(helper.make_sequence_type_proto(value.type))
    elif action == 3 or not dims:
        dims.add()
    elif action == 4:
        del dims[-1]
    elif action == 5:
        rng.choice(dims).dim_param = rng.choice(["", "other", "a + 1", dims[0].dim_param])
    else:
        rng.choice(dims).dim_value = rng.choice(INTEGERS)


def _wire(model, rng):
    graph = model.graph
    names = [name for node in graph.node for name in (*node.input, *node.output)]
    node = rng.choice(graph.node)
    wires = rng.choice([node.input, node.input, node.output])
    at = rng.randrange(len(wires) + 1)
    wires[at : at + 1] = rng.choice([[], [""], [rng.choice(names)], [rng.choice(names)]])


def _structure(model, rng):
    graph, action = model.graph, rng.randrange(6)
    if action == 0:
        rng.choice(graph.node).op_type = rng.choice(graph.node).op_type
    elif action == 1:
        rng.choice(model.opset_import).version = rng.choice([*INTEGERS, *range(8, 28)])
    elif action == 2:
        rng.choice(graph.node).domain = rng.choice(["", "ai.onnx", "com.microsoft"])
    else:
        items = rng.choice([graph.node, graph.input, graph.output, graph.initializer or graph.node])
        if action == 3:
            items.append(rng.choice(items))
        elif len(items) > 1:
            items.remove(rng.choice(items))


_CHANGES = (_attribute, _tensor, _integer, _declaration, _wire, _structure)
