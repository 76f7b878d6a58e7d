import shutil

import pytest

from tests.promises.fixtures import FORMATS
from tests.support.commands import streamdrift


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_labels_are_read_however_a_spreadsheet_saved_them(encoding, tmp_path):
    state, file = shutil.copytree(FORMATS / "reference-2-state-2" / "state", tmp_path / "state"), tmp_path / "top.csv"
    streamdrift("explain", "--state", state, "--export", file)
    filled = file.read_text().replace('\n"",', '\n"false",').replace('"web"', '"café"')
    assert "café" in filled

    def judged(encoding):
        file.write_bytes(filled.encode(encoding))
        return streamdrift("explain", "--state", state, "--labelled", file)

    found = judged(encoding)
    assert "of the most anomalous records" in found.out
    assert found.out == judged("utf-8").out
    assert ("save it as UTF-8" in found.err) == (encoding == "cp1252")
