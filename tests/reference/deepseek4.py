"""DeepSeek-V4 forward pass in NumPy, one token at a time.

Usage: python deepseek4.py model.gguf tokens.txt out.npy [layers.npy]

out.npy gets float32 logits [n_tokens, n_vocab]. layers.npy gets the residual streams after each layer for
the last 4 positions, [n_layers, 4, n_streams, n_embd]. All weights are
expanded to float32 in memory, so this is for small models only.
"""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]  # NumPy order: a GGUF shape [n, m] is an (m, n) array
Metadata = dict[str, Any]


def rms(x: Array, eps: float) -> Array:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def softmax(x: Array, axis: int) -> Array:
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def top_k(scores: Array, k: int) -> Array:
    """Indices of the k highest scores; the lower index wins a tie."""
    return np.argsort(-scores, kind="stable")[:k]


def swiglu(x: Array, gate: Array, up: Array, down: Array, limit: float) -> Array:
    """One expert."""
    limit = limit or math.inf
    g = np.minimum(gate @ x, limit)
    return down @ (g * sigmoid(g) * np.clip(up @ x, -limit, limit))


def sinkhorn(logits: Array, iterations: int, eta: float) -> Array:
    """Mixing matrix indexed [source, destination]."""
    c = softmax(logits, axis=1) + eta
    c = c / (c.sum(axis=0, keepdims=True) + eta)
    for _ in range(iterations - 1):
        c = c / (c.sum(axis=1, keepdims=True) + eta)
        c = c / (c.sum(axis=0, keepdims=True) + eta)
    return c


def rope_frequencies(meta: Metadata, ratio: int) -> Array:
    """Radians per position for each rotated pair."""
    dims = meta["rope.dimension_count"]
    base = meta["attention.compress_rope_freq_base" if ratio else "rope.freq_base"]
    k = np.arange(dims // 2)
    omega = base ** (-2.0 * k / dims)
    if ratio == 0 or meta.get("rope.scaling.type") != "yarn":
        return omega

    def pair_index(beta: float) -> float:
        original = meta["rope.scaling.original_context_length"]
        return dims * math.log(original / (2 * math.pi * beta)) / (2 * math.log(base))

    lo = max(math.floor(pair_index(meta.get("rope.scaling.yarn_beta_fast", 32))), 0)
    hi = min(math.ceil(pair_index(meta.get("rope.scaling.yarn_beta_slow", 1))), dims - 1)
    ramp = np.clip((k - lo) / max(hi - lo, 0.001), 0, 1)
    return omega * (1 - ramp + ramp / meta["rope.scaling.factor"])


def rope(v: Array, position: int, omega: Array) -> Array:
    """Rotate adjacent pairs at the end of the last axis."""
    start = v.shape[-1] - 2 * len(omega)
    cos, sin = np.cos(position * omega), np.sin(position * omega)
    a, b = v[..., start::2], v[..., start + 1 :: 2]
    out = v.copy()
    out[..., start::2] = a * cos - b * sin
    out[..., start + 1 :: 2] = a * sin + b * cos
    return out


def with_prefix(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


class Compressor:
    """Pools each finished block of `ratio` tokens into one row."""

    def __init__(self, weights: Tensors, ratio: int, omega: Array, eps: float) -> None:
        self.w, self.ratio, self.omega, self.eps = weights, ratio, omega, eps
        self.pending: deque[Array] = deque(maxlen=8 if ratio == 4 else ratio)  # (value, logit) per token
        self.rows: list[Array] = []

    def push(self, x: Array, t: int) -> None:
        w = self.w
        self.pending.append(np.stack([w["kv"] @ x, w["gate"] @ x + w["ape"][t % self.ratio]]))
        if (t + 1) % self.ratio:
            return
        pairs = np.stack(list(self.pending))
        if self.ratio == 4:  # first halves of the previous block, second halves of this one
            width = len(w["norm"])
            pairs = np.concatenate([pairs[:-4, :, :width], pairs[-4:, :, width:]])
        pooled = (pairs[:, 0] * softmax(pairs[:, 1], axis=0)).sum(axis=0)
        self.rows.append(rope(rms(pooled, self.eps) * w["norm"], t + 1 - self.ratio, self.omega))


class Layer:
    """One block's weights, and its state for one sequence."""

    def __init__(self, meta: Metadata, weights: Tensors, index: int) -> None:
        self.meta, self.w, self.index = meta, weights, index
        self.eps: float = meta["attention.layer_norm_rms_epsilon"]
        self.ratio: int = meta["attention.compress_ratios"][index]
        self.omega = rope_frequencies(meta, self.ratio)
        self.window: deque[Array] = deque(maxlen=meta["attention.sliding_window"])
        self.compressor, self.index_compressor = (  # unused where the ratio does not call for them
            Compressor(with_prefix(weights, prefix), self.ratio, self.omega, self.eps)
            for prefix in ("attn_compressor_", "indexer_compressor_")
        )

    def step(self, streams: Array, token: int, t: int) -> Array:
        streams = self.hyper_connect(streams, "attn", lambda x: self.attention(x, t))
        return self.hyper_connect(streams, "ffn", lambda x: self.experts(x, token))

    def hyper_connect(self, streams: Array, site: str, sublayer: Callable[[Array], Array]) -> Array:
        """Wrap a sublayer."""
        n, eta = len(streams), self.meta["hyper_connection.epsilon"]
        gain = np.repeat(self.w[f"hc_{site}_scale"], [n, n, n * n])
        m = gain * (self.w[f"hc_{site}_fn"] @ rms(streams.ravel(), self.eps)) + self.w[f"hc_{site}_base"]
        pre, post = sigmoid(m[:n]) + eta, 2 * sigmoid(m[n : 2 * n])
        mix = sinkhorn(m[2 * n :].reshape(n, n), self.meta["hyper_connection.sinkhorn_iterations"], eta)
        y = sublayer(rms(pre @ streams, self.eps) * self.w[f"{site}_norm"])
        return np.outer(post, y) + mix.T @ streams

    def attention(self, x: Array, t: int) -> Array:
        """Attend to the window and the compressed rows, with sinks, then project by groups."""
        w, heads = self.w, self.meta["attention.head_count"]
        z = rms(w["attn_q_a"] @ x, self.eps) * w["attn_q_a_norm"]
        q = rope(rms((w["attn_q_b"] @ z).reshape(heads, -1), self.eps), t, self.omega)
        self.window.append(rope(rms(w["attn_kv"] @ x, self.eps) * w["attn_kv_a_norm"], t, self.omega))
        rows = np.stack([*self.window, *self.compressed_rows(x, z, t)])

        logits = np.column_stack([q @ rows.T / math.sqrt(q.shape[1]), w["attn_sinks"]])
        out = rope(softmax(logits, axis=1)[:, :-1] @ rows, -t, self.omega)

        pieces = out.reshape(self.meta["attention.output_group_count"], -1, 1)
        per_group = w["attn_output_a"].reshape(len(pieces), -1, pieces.shape[1])
        return w["attn_output_b"] @ (per_group @ pieces).ravel()

    def compressed_rows(self, x: Array, z: Array, t: int) -> list[Array]:
        """Feed the compressors and return the rows this query attends to."""
        if self.ratio:
            self.compressor.push(x, t)
        if self.ratio == 4:
            self.index_compressor.push(x, t)
        rows, keep = self.compressor.rows, self.meta["attention.indexer.top_k"]
        if self.ratio != 4 or len(rows) <= keep:
            return rows
        heads = self.meta["attention.indexer.head_count"]
        u = rope((self.w["indexer.attn_q_b"] @ z).reshape(heads, -1), t, self.omega)
        head_weights = self.w["indexer.proj"] @ x / math.sqrt(u.size)
        scores = head_weights @ np.maximum(u @ np.stack(self.index_compressor.rows).T, 0)
        return [rows[b] for b in top_k(scores, keep)]

    def experts(self, x: Array, token: int) -> Array:
        """The shared expert and the routed ones, chosen by table or by score."""
        w, meta = self.w, self.meta
        affinity = np.sqrt(np.logaddexp(0, w["ffn_gate_inp"] @ x))
        if self.index < meta["hash_layer_count"]:
            chosen = w["ffn_gate_tid2eid"][token]
        else:
            chosen = top_k(affinity + w["exp_probs_b.bias"], meta["expert_used_count"])
        weights = affinity[chosen]
        if meta["expert_weights_norm"]:
            weights = weights / max(weights.sum(), 2.0**-14)

        y = swiglu(x, w["ffn_gate_shexp"], w["ffn_up_shexp"], w["ffn_down_shexp"], self.limit("shexp"))
        for e, weight in zip(chosen, weights * meta["expert_weights_scale"], strict=True):
            gate, up, down = w["ffn_gate_exps"][e], w["ffn_up_exps"][e], w["ffn_down_exps"][e]
            y += weight * swiglu(x, gate, up, down, self.limit("exp"))
        return y

    def limit(self, kind: str) -> float:
        value = self.meta.get(f"swiglu_clamp_{kind}", self.meta["swiglu_clamp_exp"])
        return value[self.index] if isinstance(value, list) else value


class Sequence:
    """The whole model running over one sequence."""

    def __init__(self, meta: Metadata, weights: Tensors) -> None:
        self.meta, self.w, self.position = meta, weights, 0
        count = meta["block_count"]
        without_draft = count - meta.get("nextn_predict_layers", 0)
        if f"blk.{without_draft}.nextn.eh_proj" in weights:
            count = without_draft
        self.layers = [Layer(meta, with_prefix(weights, f"blk.{i}."), i) for i in range(count)]

    def step(self, token: int) -> tuple[Array, Array]:
        """Consume a token; return its logits and the residual streams after each layer."""
        w, eps = self.w, self.meta["attention.layer_norm_rms_epsilon"]
        streams = np.tile(w["token_embd"][token], (self.meta["hyper_connection.count"], 1))
        trace = []
        for layer in self.layers:
            streams = layer.step(streams, token, self.position)
            trace.append(streams)
        self.position += 1
        m = w["output_hc_scale"] * (w["output_hc_fn"] @ rms(streams.ravel(), eps)) + w["output_hc_base"]
        merged = (sigmoid(m) + self.meta["hyper_connection.epsilon"]) @ streams
        return w["output"] @ (rms(merged, eps) * w["output_norm"]), np.stack(trace)


def load(path: str) -> tuple[Metadata, Tensors]:
    """Read a GGUF, dropping the `deepseek4.` key prefix and the `.weight` name suffix."""
    reader = gguf.GGUFReader(path)
    meta = {key.removeprefix("deepseek4."): field.contents() for key, field in reader.fields.items()}
    if meta["general.architecture"] != "deepseek4" or meta["expert_gating_func"] != 4:
        raise ValueError(f"{path} is not a deepseek4 model with sqrt-softplus routing")
    weights = {}
    for t in reader.tensors:
        is_table = t.tensor_type == gguf.GGMLQuantizationType.I32
        data = t.data if is_table else gguf.dequantize(t.data, t.tensor_type)
        weights[t.name.removesuffix(".weight")] = np.array(data)
    return meta, weights


def main(args: list[str]) -> None:
    if len(args) not in (3, 4):
        sys.exit(__doc__)
    sequence = Sequence(*load(args[0]))
    steps = [sequence.step(int(token)) for token in Path(args[1]).read_text().split()]
    np.save(args[2], np.stack([logits for logits, _ in steps]).astype(np.float32))
    if len(args) == 4:
        np.save(args[3], np.stack([trace for _, trace in steps[-4:]], axis=1).astype(np.float32))


if __name__ == "__main__":
    main(sys.argv[1:])
