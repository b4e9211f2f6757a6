import subprocess
import sys

from harness import make_environment

MODULE = """
from csilink.codecs.jit import jit_exact

@jit_exact
def get_constant():
    return {}

print(get_constant())
"""


def test_edit_recompiles_and_removes_the_stale_cache_files(tmp_path):
    for constant in (1, 2):
        (tmp_path / "kernel.py").write_text(MODULE.format(constant))
        environment = make_environment(NUMBA_CACHE_LOCATOR_CLASSES="")
        output = subprocess.check_output([sys.executable, tmp_path / "kernel.py"], env=environment)
        assert int(output) == constant
        assert len(list(tmp_path.rglob("*.nbc"))) == 1
