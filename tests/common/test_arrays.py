import pytest

from evalharness.common.arrays import batch_by_size


def test_text_size_includes_one_separator():
    assert list(batch_by_size(iter(["ab", "cd", "e", "fghijkl", ""]), 6)) == [["ab", "cd"], ["e", "fghijkl"], [""]]


@pytest.mark.parametrize(
    ("sizes", "max_count", "allow_overflow", "expected"),
    [
        ([], None, True, []),
        ([4, 4, 4, 4], None, True, [[4, 4, 4], [4]]),
        ([4, 4, 4, 4], None, False, [[4, 4], [4, 4]]),
        ([5, 5, 1], None, False, [[5, 5], [1]]),
        ([20, 1, 20], None, False, [[20], [1], [20]]),
        ([1, 1, 1, 9, 2], 2, False, [[1, 1], [1, 9], [2]]),
        ([1, 1, 1], 2, True, [[1, 1], [1]]),
    ],
)
def test_batches_respect_size_and_count_limits(sizes, max_count, allow_overflow, expected):
    assert list(batch_by_size(sizes, 10, max_count, get_size=int, allow_overflow=allow_overflow)) == expected
