#!/usr/bin/env python3
"""Write logits_q8_0.npy and logits_mxfp4.npy for the deepseek4 and deepseek41 goldens.

They are the references' logits once each F16 matrix but the routers is Q8_0, with the routed
experts in Q8_0 or MXFP4. tests/model/quantised_test.cpp converts the same tensors, and says why
V4.1 runs with the released top-k.
"""

from pathlib import Path
from typing import Any

import deepseek4
import deepseek41
import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

GOLDENS = Path(__file__).parent.parent / "golden"
Array = NDArray[Any]


def quantised_matrices(model: Path, expert_type: Type) -> dict[str, Array]:
    matrices = {}
    for tensor in gguf.GGUFReader(model).tensors:
        name = tensor.name.removesuffix(".weight")
        if tensor.tensor_type == Type.F16 and not name.endswith("ffn_gate_inp"):
            kind = expert_type if name.endswith("_exps") else Type.Q8_0
            matrices[name] = gguf.dequantize(gguf.quantize(tensor.data.astype(np.float32), kind), kind)
    return matrices


def v4_logits(model: Path, matrices: dict[str, Array], tokens: list[int]) -> list[Array]:
    metadata, weights = deepseek4.load(str(model))
    sequence = deepseek4.Sequence(metadata, weights | matrices)
    return [sequence.step(token)[0] for token in tokens]


def v41_logits(model: Path, matrices: dict[str, Array], tokens: list[int]) -> list[Array]:
    reference, sequence = deepseek41.Model(model), deepseek41.Sequence()
    reference.meta |= {"attention.indexer.top_k": 512, "attention.indexer.candidate_top_k_blocks": 2048}
    reference.tensors |= {name: matrix.astype(np.float64) for name, matrix in matrices.items()}
    return [reference.step(sequence, token)[0] for token in tokens]


def main() -> None:
    for name, logits_of in (("deepseek4", v4_logits), ("deepseek41", v41_logits)):
        model = GOLDENS / name / "model.gguf"
        tokens = [int(token) for token in model.with_name("tokens.txt").read_text().split()]
        for expert_type in (Type.Q8_0, Type.MXFP4):
            logits = logits_of(model, quantised_matrices(model, expert_type), tokens)
            np.save(model.with_name(f"logits_{expert_type.name.lower()}.npy"), np.array(logits, np.float32))


if __name__ == "__main__":
    main()
