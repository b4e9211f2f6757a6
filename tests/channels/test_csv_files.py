"""CSV files as numpy, MATLAB, pandas and spreadsheets write them."""

import numpy as np
import pandas as pd
import pytest
from channel_files import draw_noise, read_sequences, stack_parts
from numpy.testing import assert_array_equal

from csilink import ChannelError

H = draw_noise(5, 1, 3, 2)
ROWS = stack_parts(H, 1).reshape(5, 12)
AXES = "sequence,reim=2:delay=3:angle=2"
TEXT = "".join(",".join(map(str, row)) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\N{BYTE ORDER MARK}" + TEXT.replace("\n", "\r\n"),
        TEXT.replace(",", "\t"),
        "# header\n" + TEXT.replace("-", "\N{MINUS SIGN}") + "# footer\n",
        TEXT.replace(",", "  "),
        TEXT.replace(",", ", ").replace("\n", ",\n\n"),
        TEXT.replace(",", ";").replace(".", ","),
        "Campaign 2026\n\n" + ",".join(f"h{i}" for i in range(12)) + "\n" + TEXT + ",,,\n",
        pd.DataFrame(ROWS).to_csv(),
        pd.DataFrame(ROWS).to_csv(index=False, quoting=1),
    ],
)
def test_csv_dialects_read_the_same(tmp_path, text):
    (tmp_path / "h.csv").write_bytes(text.encode())
    assert_array_equal(read_sequences(tmp_path / "h.csv", axes=AXES), H)


@pytest.mark.parametrize("format_value", [str, lambda z: f"{z.real}{z.imag:+}i"])
def test_complex_cells(tmp_path, format_value):
    lines = [",".join(map(format_value, row)) for row in H.reshape(5, 6)]
    (tmp_path / "h.csv").write_text("\n".join(lines))
    assert_array_equal(read_sequences(tmp_path / "h.csv", axes="sequence,delay=3:angle=2"), H)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (f"{TEXT}1,2\n".encode(), "line 6 .* has 2 values, but line 1 has 12"),
        (f"{TEXT}1,n/a\n".encode(), "line 6 .* has 'n/a' in column 2"),
        (f"n/a,{TEXT}".encode(), "line 1 .* has 'n/a' in column 1"),
        (f"{TEXT}#DIV/0!,2\n".encode(), "line 6 .* has '#DIV/0!' in column 1"),
        (f"{TEXT}(0.5),2\n".encode(), r"line 6 .* has '\(0.5\)' in column 1"),
        (b"re,im\n", "no line of numbers"),
        (TEXT.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_csv_names_the_line_and_the_value(tmp_path, contents, message):
    (tmp_path / "h.csv").write_bytes(contents)
    with pytest.raises(ChannelError, match=message):
        read_sequences(tmp_path / "h.csv", axes=AXES)


def test_a_single_column_is_not_taken_for_row_numbers(tmp_path):
    np.savetxt(tmp_path / "h.csv", ROWS.ravel())
    assert_array_equal(read_sequences(tmp_path / "h.csv", axes=AXES.replace(",", ":")), H)
