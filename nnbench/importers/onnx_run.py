"""Runs an ONNX model in ONNX Runtime, and reads the shapes of each node's inputs from its profile.

Unlike added outputs, the profile reaches into branches and loops, counts their executions, and keeps no tensor alive.
"""

import json
import os
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto

from nnbench.errors import UsageError
from nnbench.importers.batch import LONGEST_COMMENT, one_line
from nnbench.importers.onnx_file import all_nodes
from nnbench.importers.onnx_scope import Operands
from nnbench.tensors.arrays import Arrays

EVENT_SUFFIX = "_kernel_time"  # after the node's name
FATAL_ONLY = 4  # a level of logging; other errors come as exceptions too
TYPE_CODES = {name.lower(): code for name, code in TensorProto.DataType.items()}


def profile_events(model: ModelProto, model_folder: Path, inputs: Arrays) -> list[dict[str, Any]]:
    # Its wheels report on the models that they load, unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # no node is fused away
    options.log_severity_level = FATAL_ONLY
    options.enable_profiling = True
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model_folder))
    # The profile would leave out the inputs that were packed.
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory(prefix="nnbench-") as folder:
        options.profile_file_prefix = str(Path(folder, "profile"))
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
            session.run(None, inputs)
        except Exception as error:  # its exceptions have no common base
            reason = one_line(" ".join(str(error).split()), LONGEST_COMMENT)
            raise UsageError(f"--run: ONNX Runtime cannot run the model on these inputs: {reason}") from None
        events: list[dict[str, Any]] = json.loads(Path(session.end_profiling()).read_bytes())
    # The run's own event comes last, and a full profile takes no more.
    if not any(event["name"] == "model_run" for event in events):
        raise UsageError("--run: the model executes more nodes than ONNX Runtime can record; give smaller inputs")
    return [event for event in events if event["name"].endswith(EVENT_SUFFIX)]


def profile(model: ModelProto, model_folder: Path, inputs: Arrays) -> dict[str, Counter[Operands]]:
    """Return, by the name of each node, how often it ran on which operands."""
    renamed = ModelProto()
    renamed.CopyFrom(model)
    names = {}
    for number, node in enumerate(all_nodes(renamed.graph.node)):
        plain_name = f"{number}:{re.sub('[^A-Za-z0-9/.]', '_', node.name)}"  # so that it cannot break the JSON
        names[plain_name + EVENT_SUFFIX] = node.name
        node.name = plain_name
    events = profile_events(renamed, model_folder, inputs)

    # Where the CPU has no kernel for f16, ONNX Runtime adds casts to f32. Then f32 in the profile may stand for either.
    has_added_casts = any(event["name"] not in names and event["args"]["op_name"] == "Cast" for event in events)
    type_codes = TYPE_CODES | {"float": TensorProto.UNDEFINED} if has_added_casts else TYPE_CODES
    executions: dict[str, Counter[Operands]] = defaultdict(Counter)
    for event in events:
        if event["name"] in names:
            shapes = [pair for operand in event["args"]["input_type_shape"] for pair in operand.items()]
            operands = tuple((type_codes.get(type, TensorProto.UNDEFINED), tuple(dims)) for type, dims in shapes)
            executions[names[event["name"]]][operands] += 1
    return executions
