"""Layouts against offsets written out literally, since a mistake shared by packing and indexing would cancel."""

import numpy as np
import pytest

from nnbench.errors import Invalid
from nnbench.tensors.arrays import convert
from nnbench.tensors.layout import letter_form, make_layout
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.tensor import Tensor

N, C, H, W = DIMS = 3, 19, 2, 5
OFFSETS = {
    "nchw": (570, lambda n, c, h, w: n * 190 + c * 10 + h * 5 + w),
    "axb": (570, lambda n, c, h, w: n * 190 + h * 95 + w * 19 + c),
    "yxfb": (570, lambda n, c, h, w: h * 285 + w * 57 + c * 3 + n),
    "fyxb": (570, lambda n, c, h, w: c * 30 + h * 15 + w * 3 + n),
    "nChw8c": (720, lambda n, c, h, w: n * 240 + c // 8 * 80 + h * 40 + w * 8 + c % 8),
    "ABx2a16b": (1280, lambda n, c, h, w: n // 2 * 640 + c // 16 * 320 + h * 160 + w * 32 + n % 2 * 16 + c % 16),
    "ABcd4b3a2b": (720, lambda n, c, h, w: c // 8 * 240 + h * 120 + w * 24 + c // 2 % 4 * 6 + n * 2 + c % 2),
}


@pytest.mark.parametrize("tag", OFFSETS)
def test_elements_lie_where_the_tag_says_and_padding_is_zero(tag):
    size, offset = OFFSETS[tag]
    tensor = Tensor(TensorSpec("s32", make_layout(DIMS, tag)))
    values = np.arange(1, 571).reshape(DIMS)
    tensor.data[:] = -1
    tensor.write(values)
    wanted = np.zeros(size)
    wanted[offset(*np.indices(DIMS))] = values
    assert np.array_equal(tensor.data, wanted)
    assert np.array_equal(tensor.read(), values)
    assert tensor.layout.address((2, 17, 1, 3)) == offset(2, 17, 1, 3)


def test_a_border_surrounds_the_elements_and_is_left_alone():
    tensor = Tensor(TensorSpec("s8", make_layout((2, 2), "ab", border=(1, 2))))
    tensor.data[:] = 9
    tensor.write([[1, 2], [3, 4]])
    assert tensor.data.reshape(4, 6).tolist() == [[9] * 6, [9, 9, 1, 2, 9, 9], [9, 9, 3, 4, 9, 9], [9] * 6]


def test_a_gap_adds_one_to_a_stride():
    assert [term.stride for term in make_layout((2, 3, 4), "abc", gap_axis=0).terms] == [13, 4, 1]


@pytest.mark.parametrize(
    ("named", "letters"),
    [("nwc", "acb"), ("chwn", "bcda"), ("nCdhw8c", "aBcde8b"), ("ntc", "bac"), ("ldgoi", "abdec"), ("byxf", "acdb")],
)
def test_named_tags(named, letters):
    assert letter_form(named) == letters


@pytest.mark.parametrize("tag", ["", "abb", "abd", "aBcd", "abcd8b", "aBcd0b", "aBc8bd", "nchq", "NCHW"])
def test_malformed_tags_are_refused(tag):
    with pytest.raises(ValueError, match="tag"):
        letter_form(tag)


def test_a_tag_without_x_must_fit_the_rank():
    with pytest.raises(Invalid, match="4 axes"):
        make_layout((2, 3), "nchw")


def test_conversions_round_to_even_and_saturate():
    assert convert([0.5, 1.5, -2.5, 300, -300, np.nan], "s8").tolist() == [0, 2, -2, 127, -128, 0]
    assert convert([1 + 2**-8, 1 + 3 * 2**-8], "bf16").astype(float).tolist() == [1, 1 + 2**-6]
