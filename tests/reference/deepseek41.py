#!/usr/bin/env python3
"""DeepSeek-V4.1 (GGUF architecture deepseek41) in NumPy, one token at a time.

It is for small single-file models: every tensor is expanded to float64.

Usage: deepseek41.py model.gguf tokens.txt out.npy [--layers layers.npy] [--rounded]
"""

import argparse
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def softmax(x: Array, axis: int) -> Array:
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def best(scores: Array, count: int) -> Indices:
    """Places of the largest scores; the lower place wins a tie."""
    return np.argsort(-scores, kind="stable")[:count]


def rope(x: Array, angles: Array) -> Array:
    """Turn the adjacent pairs at the end of the last axis."""
    start = x.shape[-1] - 2 * len(angles)
    x0, x1 = x[..., start::2], x[..., start + 1 :: 2]
    out = x.copy()
    out[..., start::2] = x0 * np.cos(angles) - x1 * np.sin(angles)
    out[..., start + 1 :: 2] = x0 * np.sin(angles) + x1 * np.cos(angles)
    return out


def minifloat(x: Array, mantissa_bits: int, least_exponent: int, largest: float) -> Array:
    """The nearest value of a small float format, ties to even."""
    exponent = np.floor(np.log2(np.maximum(np.abs(x), 2.0**least_exponent)))
    step = 2.0 ** (exponent - mantissa_bits)
    return np.clip(np.round(x / step) * step, -largest, largest)


def cache_rounding(x: Array, kind: str) -> Array:
    """What DeepSeek's "window", "row" and "index" formats leave of x."""
    e4m3, e2m1 = (3, -6, 448.0), (1, 0, 6.0)
    groups = x.reshape(-1, 16 if kind == "row" else 32)
    top = np.abs(groups).max(1, keepdims=True)
    if kind == "window":
        scale = 2.0 ** np.ceil(np.log2(np.maximum(top, 1e-4) / 448))
    elif kind == "row":
        scale = minifloat(np.maximum(top / 6, 2.0**-9), *e4m3)
    else:
        scale = 2.0 ** np.ceil(np.log2(np.maximum(top / 6, 2.0**-126)))
    return (minifloat(groups / scale, *(e4m3 if kind == "window" else e2m1)) * scale).reshape(x.shape)


@dataclass
class Stream:
    """The compressed history that one KV source writes."""

    rows: list[Array] = field(default_factory=list)
    index_keys: list[Array] = field(default_factory=list)
    unfinished: list[tuple[Array, Array]] = field(default_factory=list)  # (v, z) per token


@dataclass
class Sequence:
    """Everything that outlives a token. Windows and streams are keyed by layer."""

    tokens: list[int] = field(default_factory=list)
    windows: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))
    streams: dict[int, Stream] = field(default_factory=lambda: defaultdict(Stream))


@dataclass
class Shared:
    """What source layers hand to later layers during one token."""

    stream: Stream = field(default_factory=Stream)
    selection: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    candidate_blocks: Indices | None = None


class Model:
    def __init__(self, path: Path, rounded: bool = False) -> None:
        reader = gguf.GGUFReader(path)
        prefix = reader.fields["general.architecture"].contents() + "."
        self.meta: dict[str, Any] = {
            key.removeprefix(prefix): value.contents()
            for key, value in reader.fields.items()
            if key.startswith(prefix)
        }
        # NumPy shapes are GGUF shapes reversed, so a matrix is applied as `matrix @ x`.
        self.tensors: dict[str, Array] = {
            t.name.removesuffix(".weight"): gguf.dequantize(t.data, t.tensor_type).astype(np.float64)
            for t in reader.tensors
        }
        self.rounded = rounded

    def w(self, layer: int, name: str) -> Array:
        return self.tensors[f"blk.{layer}.{name}"]

    def unit(self, x: Array) -> Array:
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.meta["attention.layer_norm_rms_epsilon"])

    def stored(self, x: Array, kind: str) -> Array:
        return cache_rounding(x, kind) if self.rounded else x

    def step(self, seq: Sequence, token: int) -> tuple[Array, Array]:
        """Append a token. Returns its logits and the streams after each layer, [L, C, D]."""
        position = len(seq.tokens)
        seq.tokens.append(token)
        count = self.meta["hyper_connection.count"]
        streams = np.tile(self.tensors["token_embd"][token], (count, 1))
        mix = np.eye(count)[0]
        shared = Shared()
        trace = []
        for layer in range(self.meta["block_count"]):
            if layer in self.meta.get("ple.layers", []):
                streams = self.engram(layer, streams, seq.tokens)
            for name in ("attn", "ffn"):
                pre, post, comb = self.coefficients(layer, name, streams)
                x = self.unit(mix @ streams) * self.w(layer, f"{name}_norm")
                y = self.attention(layer, x, position, seq, shared) if name == "attn" else self.experts(layer, x)
                streams = np.outer(post, y) + comb.T @ streams
                mix = pre
            trace.append(streams)
        return self.tensors["output"] @ (self.unit(mix @ streams) * self.tensors["output_norm"]), np.array(trace)

    def coefficients(self, layer: int, name: str, streams: Array) -> tuple[Array, Array, Array]:
        """Pre, post and comb."""
        c, delta = len(streams), self.meta["hyper_connection.epsilon"]
        m = self.w(layer, f"hc_{name}_fn") @ self.unit(streams.ravel())
        m = np.repeat(self.w(layer, f"hc_{name}_scale"), [c, c, c * c]) * m + self.w(layer, f"hc_{name}_base")
        comb = softmax(m[2 * c :].reshape(c, c), axis=1) + delta
        for axis in [0] + [1, 0] * (self.meta["hyper_connection.sinkhorn_iterations"] - 1):
            comb = comb / (comb.sum(axis, keepdims=True) + delta)
        return sigmoid(m[:c]) + delta, 2 * sigmoid(m[c : 2 * c]), comb

    def frequencies(self, layer: int) -> Array:
        """The angle per position of each pair."""
        width = self.meta["rope.dimension_count"]
        k = np.arange(width // 2)
        if self.meta["attention.compress_ratios"][layer] == 0:
            return self.meta["rope.freq_base"] ** (-2 * k / width)
        base = self.meta["attention.compress_rope_freq_base"]

        def edge(beta: str) -> float:
            wavelength = self.meta["rope.scaling.original_context_length"] / self.meta[f"rope.scaling.yarn_{beta}"]
            return width * math.log(wavelength / (2 * math.pi)) / (2 * math.log(base))

        lo, hi = max(math.floor(edge("beta_fast")), 0), min(math.ceil(edge("beta_slow")), width - 1)
        g = np.clip((k - lo) / max(hi - lo, 0.001), 0, 1)
        return base ** (-2 * k / width) * (1 - g + g / self.meta["rope.scaling.factor"])

    def attention(self, layer: int, x: Array, position: int, seq: Sequence, shared: Shared) -> Array:
        """Gather the rows this token sees, then attend to them."""
        angles = position * self.frequencies(layer)
        u = self.unit(self.w(layer, "attn_q_a") @ x) * self.w(layer, "attn_q_a_norm")
        window = seq.windows[layer]
        window.append(self.window_row(layer, x, angles))
        del window[: -self.meta["attention.sliding_window"]]

        if layer in self.meta["attention.kv_source_layers"]:
            shared.stream = seq.streams[layer]
            self.compress(layer, x, shared.stream)
        if layer in self.meta["attention.indexer.source_layers"]:
            shared.selection = self.select(layer, x, u, angles, shared)
        rows = list(window)
        if self.meta["attention.compress_ratios"][layer] > 0:
            rows += [shared.stream.rows[j] for j in shared.selection]
        return self.attend(layer, u, angles, np.array(rows))

    def window_row(self, layer: int, x: Array, angles: Array) -> Array:
        row = self.unit(self.w(layer, "attn_kv") @ x) * self.w(layer, "attn_kv_a_norm")
        return self.stored(rope(row, angles), "window")

    def attend(self, layer: int, u: Array, angles: Array, rows: Array) -> Array:
        """Softmax with sinks over the given rows, then the grouped output projection."""
        width, groups = rows.shape[1], self.meta["attention.output_group_count"]
        q = rope((self.w(layer, "attn_q_b") @ u).reshape(-1, width), angles)
        logits = np.column_stack([q @ rows.T / math.sqrt(width), self.w(layer, "attn_sinks")])
        pieces = rope(softmax(logits, axis=1)[:, :-1] @ rows, -angles).reshape(groups, -1, 1)
        down = self.w(layer, "attn_output_a").reshape(groups, -1, pieces.shape[1])
        return self.w(layer, "attn_output_b") @ (down @ pieces).ravel()

    def compress(self, layer: int, x: Array, stream: Stream) -> None:
        """Take in one token, and write a row and its index key if it completes a group."""
        ratio = self.meta["attention.compress_ratios"][layer]
        v = self.w(layer, "attn_compressor_kv") @ x
        z = self.w(layer, "attn_compressor_gate") @ x if ratio > 1 else np.zeros_like(v)
        stream.unfinished.append((v, z))
        if len(stream.unfinished) < ratio:
            return
        values, gates = np.array(stream.unfinished).swapaxes(0, 1)
        stream.unfinished.clear()
        latent = self.unit((values * softmax(gates, axis=0)).sum(0)) * self.w(layer, "attn_compressor_norm")
        key = self.unit(self.w(layer, "indexer.attn_k") @ latent) * self.w(layer, "indexer.k_norm")
        angles = len(stream.rows) * ratio * self.frequencies(layer)
        stream.rows.append(self.stored(rope(latent, angles), "row"))
        stream.index_keys.append(self.stored(rope(key, angles), "index"))

    def select(self, layer: int, x: Array, u: Array, angles: Array, shared: Shared) -> Indices:
        """The numbers of the compressed rows to attend to."""
        allowed = np.arange(len(shared.stream.rows))
        if len(allowed) == 0:
            return allowed
        keys = np.array(shared.stream.index_keys)
        q = (self.w(layer, "indexer.attn_q_b") @ u).reshape(-1, keys.shape[1])
        q = self.stored(rope(q, angles), "index")
        scores = (self.w(layer, "indexer.proj") @ x / math.sqrt(q.size)) @ np.maximum(q @ keys.T, 0)

        size = self.meta.get("attention.indexer.candidate_block_size")
        if layer == self.meta.get("attention.indexer.candidate_source_layer"):
            block_scores = np.maximum.reduceat(scores, allowed[::size])
            block_scores[-1] = np.inf
            shared.candidate_blocks = best(block_scores, self.meta["attention.indexer.candidate_top_k_blocks"])
        elif shared.candidate_blocks is not None:
            allowed = allowed[np.isin(allowed // size, shared.candidate_blocks)]
        return allowed[best(scores[allowed], self.meta["attention.indexer.top_k"])]

    def experts(self, layer: int, x: Array) -> Array:
        """The routed experts and the shared one."""

        def glu(gate: Array, up: Array, down: Array, limits: float | list[float]) -> Array:
            limit = limits[layer] if isinstance(limits, list) else limits
            limit = limit if limit > 0 else np.inf
            g = np.minimum(gate @ x, limit)
            return down @ (g * sigmoid(g) * np.clip(up @ x, -limit, limit))

        affinity = np.sqrt(np.logaddexp(0, self.w(layer, "ffn_gate_inp") @ x))
        chosen = best(affinity + self.w(layer, "exp_probs_b.bias"), self.meta["expert_used_count"])
        weights = affinity[chosen]
        if self.meta["expert_weights_norm"] and len(chosen) > 1:
            weights = weights / (weights.sum() + 1e-20)

        limits = self.meta["swiglu_clamp_exp"]
        gate, up, down = (self.w(layer, f"ffn_{part}_shexp") for part in ("gate", "up", "down"))
        y = glu(gate, up, down, self.meta.get("swiglu_clamp_shexp", limits))
        gate, up, down = (self.w(layer, f"ffn_{part}_exps") for part in ("gate", "up", "down"))
        for e, weight in zip(chosen, weights * self.meta["expert_weights_scale"], strict=True):
            y = y + weight * glu(gate[e], up[e], down[e], limits)
        return y

    def engram_rows(self, layer: int, tokens: list[int]) -> list[int]:
        """The table rows for the last of the tokens."""
        e = self.meta["ple.layers"].index(layer)
        order, heads = self.meta["ple.ngram_size"], self.meta["ple.heads_per_ngram"]
        token_map = self.meta["engram.token_map"]
        ids = [token_map[t] for t in reversed(tokens[-order:])] + [-1]
        ids = ids[: ids.index(-1)] + [token_map[self.meta["engram.pad_token_id"]]] * order

        multipliers = self.meta["ple.layer_multipliers"][e * order :]
        running, rows = ids[0] * multipliers[0], []
        for i in range(1, order):
            running ^= ids[i] * multipliers[i]
            first = (e * (order - 1) + i - 1) * heads
            for m in range(first, first + heads):
                rows.append(running % self.meta["ple.head_vocab_sizes"][m] + self.meta["ple.head_offsets"][m])
        return rows

    def engram(self, layer: int, streams: Array, tokens: list[int]) -> Array:
        """Add the looked-up value to each stream, as far as its key matches."""
        count, width = streams.shape
        looked_up = self.tensors["per_layer_token_embd"][self.engram_rows(layer, tokens)].ravel()
        projected = (self.w(layer, "engram_kv") @ looked_up).reshape(count + 1, width)
        keys, value = projected[:count], projected[count]
        d = (self.unit(streams) * self.unit(keys) * self.w(layer, "engram_gate")).sum(1) / math.sqrt(width)
        return streams + np.outer(sigmoid(np.where(d < 0, -1, 1) * np.sqrt(np.maximum(np.abs(d), 1e-6))), value)


def main() -> None:
    parser = argparse.ArgumentParser(description="Logits of a deepseek41 GGUF at every position.")
    parser.add_argument("model", type=Path)
    parser.add_argument("tokens", type=Path, help="token ids separated by white space")
    parser.add_argument("out", type=Path, help="logits, float32 [tokens, vocabulary]")
    parser.add_argument("--layers", type=Path, help="streams after each layer, float32 [L, last 4 tokens, C, D]")
    parser.add_argument("--rounded", action="store_true", help="use DeepSeek's 8-bit and 4-bit cache formats")
    args = parser.parse_args()

    model, seq = Model(args.model, args.rounded), Sequence()
    logits, traces = zip(*(model.step(seq, int(token)) for token in args.tokens.read_text().split()), strict=True)
    np.save(args.out, np.array(logits, np.float32))
    if args.layers:
        np.save(args.layers, np.stack(traces[-4:], axis=1).astype(np.float32))
    print("most likely next tokens:", *best(logits[-1], 5))


if __name__ == "__main__":
    main()
