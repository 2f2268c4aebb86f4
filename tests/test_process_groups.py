"""A script that can use PyTorch's process groups imports their names, and learns of none."""

import pytest

from replaygrad import distributed


def test_there_is_no_group_and_making_one_names_our_step():
    assert not (distributed.is_available() or distributed.is_initialized())
    with pytest.raises(NotImplementedError, match="DataParallelStep"):
        distributed.init_process_group(backend="gloo")
