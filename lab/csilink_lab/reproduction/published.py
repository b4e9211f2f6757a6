"""The paper's figures, as its authors' public code and reports give them. NMSE is in dB."""


def _index_by_ratio(*values: float) -> dict[int, float]:
    return {4 << index: value for index, value in enumerate(values)}


# Ten slots, with float codewords. They average the slots' dB values.
NMSE = {
    ("indoor", "markovnet"): _index_by_ratio(-29.26, -26.25, -25.27, -24.62),
    ("outdoor", "markovnet"): _index_by_ratio(-16.80, -13.19, -10.45, -8.87),
    ("indoor", "csinet-lstm"): _index_by_ratio(-21.28, -20.76, -19.96, -19.41),
    ("outdoor", "csinet-lstm"): _index_by_ratio(-8.89, -7.17, -6.65, -5.33),
}
# One slot at ratio 4, without and with spherical normalisation. These are read from plots.
ABLATION = {
    ("indoor", "csinet"): (-16.6, -18.2),
    ("indoor", "csinet-pro"): (-24.7, -26.4),
    ("outdoor", "csinet"): (-7.4, -8.2),
    ("outdoor", "csinet-pro"): (-8.9, -10.6),
}
PARAMETERS = {
    "markovnet": _index_by_ratio(2_119_488, 1_070_656, 546_240, 284_032, 152_928),
    "markovnet-cnn": _index_by_ratio(34_000),
    "csinet-lstm": _index_by_ratio(132_700_000, 123_200_000, 118_500_000, 116_100_000, 115_000_000),
}
MFLOPS = {
    "markovnet": _index_by_ratio(44.5, 42.4, 41.3, 40.8, 40.5),
    "csinet-lstm": _index_by_ratio(412.9, 410.8, 409.8, 409.2, 409.0),
}
COSTS = {"parameters": PARAMETERS, "mflops": MFLOPS}
# Bits per element by interval in ms, or None for no history. The prose gives only these, roughly.
ENTROPY = {"indoor": {80: 1.0, None: 5.0}, "outdoor": {80: 3.0, None: 5.0}}

_MATRICES_PER_EPOCH = 75_000
# Matrices seen in training: the stated epochs, with the fewest of 150 for each later slot.
MATRICES = {
    "markovnet": (1000 + 9 * 150) * _MATRICES_PER_EPOCH,
    "csinet": 600 * _MATRICES_PER_EPOCH,
    "csinet-pro": 1000 * _MATRICES_PER_EPOCH,
    "csinet-lstm": (600 + 10 * 500) * _MATRICES_PER_EPOCH,
}
