"""CsiNet-LSTM: a CsiNet for each of ten slots, and LSTM layers over their decoders' outputs."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydantic import Field

from csilink.arrays import Array, Complex
from csilink.codecs.autoencoders.architecture import CSINET, SEQUENCE_LENGTH, format_delta_name
from csilink.codecs.autoencoders.closed_loop import ClosedLoop
from csilink.codecs.autoencoders.codec import State
from csilink.codecs.autoencoders.compiled_network import compile_dense_layer, to_complex
from csilink.codecs.autoencoders.paper_codec import PaperCodec, PaperOptions, define_family
from csilink.codecs.bundle import Bundle
from csilink.codecs.family import Request

GATE_COUNT = 4  # stored in the order input, forget, cell, output


class LstmOptions(PaperOptions):
    """The ratio is that of the slots after the first."""

    depth: int = Field(default=3, ge=1, le=3, description="LSTM layers: 1 to 3")


class _LstmLayer(NamedTuple):
    input_weights: Array
    hidden_weights: Array
    bias: Array


class CsiNetLstm(PaperCodec):
    """`State.memory` is the key report's codeword, and then each layer's (hidden, cell) vectors."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, CSINET)
        options: LstmOptions = request.options
        self._configure_reports(ClosedLoop(), self.delay_truncation, SEQUENCE_LENGTH)
        if (depth := self._get_setting("depth")) != options.depth:
            raise self._build_model_error(f"depth={options.depth}: it has depth={depth:g}")
        self._key_coder = self._load_key_coder()
        names = [format_delta_name(options.ratio, age) for age in range(1, SEQUENCE_LENGTH)]
        self._later_coders = [self._load_coder(name, options.ratio, options.bits) for name in names]
        entry_count = math.prod(self.delay_truncation.shape)
        side_shape = (2, self._key_coder.network.codeword_size // 2, entry_count)
        side_weights = (request.bundle.get_tensor(f"{name}.side", side_shape) for name in names)
        self._side_layers = [
            compile_dense_layer(real, -imaginary) for real, imaginary in side_weights
        ]
        self._layers = _load_lstm_layers(request.bundle, options.depth, 2 * entry_count)

    def estimate_state_bytes(self) -> int:
        unit_count = 2 * math.prod(self.delay_truncation.shape)
        value_count = self._key_coder.network.codeword_size + 2 * len(self._layers) * unit_count
        return super().estimate_state_bytes() + value_count * np.dtype(np.float32).itemsize

    def _run_decoder(self, codeword: Array, state: State) -> tuple[Complex, tuple[Array, ...]]:
        key_codeword, *layer_states = state.memory or (codeword,)
        side = None
        if state.age:
            side = self._side_layers[(state.age - 1) % len(self._side_layers)](key_codeword)
        planes = self._get_coder(state.age).network.decode(codeword, state.age, side)
        x = planes.ravel()
        memory = [key_codeword]
        for index, layer in enumerate(self._layers):
            gates = layer.input_weights @ x + layer.bias
            cell = np.zeros_like(x)
            if layer_states:
                hidden, cell = layer_states[index]
                gates += layer.hidden_weights @ hidden
            input_gate, forget_gate, candidate, output_gate = gates.reshape(GATE_COUNT, -1)
            cell = _apply_sigmoid(forget_gate) * cell
            cell += _apply_sigmoid(input_gate) * np.tanh(candidate)
            x = _apply_sigmoid(output_gate) * np.tanh(cell)
            memory.append(np.stack([x, cell]))
        return to_complex(x.reshape(planes.shape)), tuple(memory)


@lru_cache(maxsize=1)
def _load_lstm_layers(bundle: Bundle, depth: int, unit_count: int) -> list[_LstmLayer]:
    """Return the LSTM's weights. They are large, so codecs of one bundle share them."""
    shape = (GATE_COUNT * unit_count, unit_count)
    return [
        _LstmLayer(
            bundle.get_tensor(f"lstm.weight_ih_l{layer}", shape),
            bundle.get_tensor(f"lstm.weight_hh_l{layer}", shape),
            bundle.get_tensor(f"lstm.bias_ih_l{layer}", shape[:1])
            + bundle.get_tensor(f"lstm.bias_hh_l{layer}", shape[:1]),
        )
        for layer in range(depth)
    ]


def _apply_sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


FAMILY = define_family(
    "the paper's recurrent baseline",
    CsiNetLstm,
    LstmOptions,
    "csilink.nn.paper.lstm:train_csinet_lstm",
    start_family="csinet",
)
