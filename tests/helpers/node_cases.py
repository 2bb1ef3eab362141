"""The ONNX project's node tests."""

import importlib
import pkgutil
import warnings

from onnx.backend.test.case import node


def node_cases(operators, other_modules=()):
    """The cases of one node, by name. `collect_testcases` would import every operator's."""
    wanted = {name.lower() for name in operators} | set(other_modules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(node.__path__):
            if module.name.removesuffix("_op").replace("_", "") in wanted:
                importlib.import_module(f"{node.__name__}.{module.name}")
    return {
        case.name: case
        for case in node._NodeTestCases
        if len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in operators
        and "expanded" not in case.name
    }
