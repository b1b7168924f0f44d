import numpy as np
import onnx
import pytest

from skysift.export import integer, stage
from skysift.export.model import export
from skysift.runtime import Model
from skysift.schemas.errors import ModelError
from skysift.training.network import Network

FLOAT, INT64, UINT8, BOOL = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.INT64,
    onnx.TensorProto.UINT8,
    onnx.TensorProto.BOOL,
)
# The first input's types that have a CUDA kernel at opset 18, of the types that these graphs use.
# From docs/OperatorKernels.md in onnxruntime, whose Python API lists none without a driver.
CUDA_KERNELS = {
    **dict.fromkeys(
        [
            "ArgMax",
            "AveragePool",
            "Conv",
            "Exp",
            "Floor",
            "Gemm",
            "MatMul",
            "MaxPool",
            "Pad",
            "Relu",
            "Sigmoid",
            "Softmax",
            "Sum",
        ],
        (FLOAT,),
    ),
    **dict.fromkeys(
        ["Add", "Clip", "Div", "Greater", "Less", "Max", "Mul", "Neg", "ReduceMax", "Sign", "Sub"],
        (FLOAT, INT64),
    ),
    **dict.fromkeys(
        [
            "Cast",
            "Concat",
            "Flatten",
            "Gather",
            "Identity",
            "NonZero",
            "Reshape",
            "Slice",
            "Squeeze",
            "Transpose",
            "Unsqueeze",
        ],
        (FLOAT, INT64, UINT8, BOOL, onnx.TensorProto.INT32),
    ),
    "And": (BOOL,),
}


def graphs(folder):
    return {
        name: onnx.shape_inference.infer_shapes(onnx.load_from_string(data))
        for name, data in Model.load(folder).graphs.items()
    }


def test_every_operator_has_a_cuda_kernel(either_model):
    for name, model in graphs(either_model).items():
        graph = model.graph
        assert (model.ir_version, model.opset_import[0].version) == (8, 18)
        if "int8" in name:  # a GPU is never given these
            continue
        types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
        types |= {constant.name: constant.data_type for constant in graph.initializer}
        for node in graph.node:
            assert types[node.input[0]] in CUDA_KERNELS[node.op_type], (name, node.name)


def test_every_tensor_is_documented(either_model, request):
    text = (request.config.rootpath / "docs" / "graphs.md").read_text()
    for model in graphs(either_model).values():
        assert not [
            v.name for v in (*model.graph.input, *model.graph.output) if f"`{v.name}`" not in text
        ]


def test_exporting_again_gives_the_same_graphs(either_model):
    assert export(Network.load(str(either_model))).graphs == Model.load(either_model).graphs


def test_a_mismatch_with_torch_fails_the_export(model, monkeypatch):
    monkeypatch.setattr(stage, "INPUT_SCALE", stage.INPUT_SCALE * 1.02)
    with pytest.raises(ModelError, match="differ from Torch"):
        export(Network.load(str(model)))


def test_a_stage_that_eight_bits_would_spoil_keeps_only_its_float_graph(model, monkeypatch):
    monkeypatch.setattr(integer, "SPREADS", 3000)
    assert not [name for name in export(Network.load(str(model))).graphs if "int8" in name]


def test_maps_and_svms_that_the_path_never_reads_are_pruned(paper_model):
    network = Network.load(str(paper_model))
    first = network.manifest.stages[0]
    (svm,) = (i for i, s in enumerate(network.manifest.svms) if s.block == 0 and s.maps == (7,))
    lone = first.model_copy(
        update={"voters": (first.voters[0].model_copy(update={"svm": svm}),), "scorer": svm}
    )
    network.revise(stages=(lone, *network.manifest.stages[1:]))
    network.pruned_heads[0] = np.zeros((7, 15 * 15 + 1), np.float32)
    graph = onnx.load_from_string(export(network).graphs[first.file]).graph
    shapes = {constant.name: list(constant.dims) for constant in graph.initializer}
    assert [shapes[node.input[1]][:2] for node in graph.node if node.op_type == "Conv"] == [
        [1, 1],
        [7, 1],
    ]
