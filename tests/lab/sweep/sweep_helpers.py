"""What the sweep tests share."""

import csv
import sqlite3
from contextlib import closing, suppress

from csilink_lab.sweep.run import run_sweep

NO_PLOTS = "y = []\ncdf = []\n"
# A quick codec: it sends `entries` coefficients as floats, and the decoder scales them by `gain`.
PLUGIN = """
import os
import time
from pathlib import Path

import numpy as np

import csilink

{header}

class Options(csilink.Options):
    entries: int = 512

class Scaled(csilink.Codec):
    def __init__(self, request):
        super().__init__(request.shape, request.axes)
        self.entries = request.options.entries
        {constructor}

    def initial_state(self):
        return None

    def encode(self, h, state):
        {encoder}
        payload = h.ravel()[: self.entries].astype(np.complex64).tobytes()
        return csilink.Report(payload, 8 * len(payload), True)

    def decode(self, payload, state):
        h = np.zeros(self.shape, complex)
        h.flat[: self.entries] = np.frombuffer(payload, np.complex64, self.entries)
        return h * {gain}, None

    def skip(self, state):
        return np.zeros(self.shape, complex), None

    def digest(self, state):
        return 0

FAMILY = csilink.Family("the first entries", Scaled, Options)
{footer}
"""


def format_plugin(gain=1, header="", constructor="", encoder="", is_installed=False):
    footer = "" if is_installed else "csilink.register_codec('scaled', FAMILY)"
    return PLUGIN.format(
        gain=gain, header=header, constructor=constructor, encoder=encoder, footer=footer
    )


def read_rows(output_directory, name="results.csv"):
    with (output_directory / name).open() as file:
        return list(csv.DictReader(file))


def run_sweep_text(directory, text, **options):
    """Run `text` as directory/s.toml into directory/out, in this process. Return the rows."""
    (directory / "s.toml").write_text(text)
    run_sweep(directory / "s.toml", directory / "out", **{"workers": 1} | options)
    return read_rows(directory / "out")


def list_cached_results(output_directory):
    """Return the journal's (rowid, key) pairs. A result that is computed again gets a new rowid."""
    path = output_directory / "journal.sqlite"
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as connection:
        return set(connection.execute("SELECT rowid, key FROM partial_results"))
    return set()
