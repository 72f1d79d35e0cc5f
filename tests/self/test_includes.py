# SPDX-License-Identifier: BSD-3-Clause
"""Sources are built as a few units, in which one file's includes hide what the next one lacks."""

import pytest
from harness import SOURCE, run


@pytest.mark.full
def test_each_file_compiles_by_itself():
    assert run([SOURCE / "dev", "lint", "--includes"], timeout=1800).stdout == ""
