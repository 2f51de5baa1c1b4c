"""Files as people's own short scripts write them."""

import numpy as np
import pytest

from tests.formats.array_sets import answers, endings, imported, lengths, rows, write_hdf5
from tests.formats.test_borders import ACTIONS, LASTS, SEEN, saved, table


@pytest.mark.parametrize("name", ["success", "gripper_closed", "in_contact", "phase"])
def test_a_flag_whose_name_says_what_it_records_raises_no_question(tmp_path, path, name):
    store, _ = imported(table(tmp_path, target=[2, 5], **{name: np.arange(12) > 7}), path)
    assert lengths(store) == [12]
    assert rows(store, name).sum() == 4
