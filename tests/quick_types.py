"""Spares Triton's interpreter the time that it spends on describing and checking the same few types again and again.

Triton's own code still makes and checks each type, and each pair of operands' types, the first time.
"""

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

_TYPES = {}  # a block type's attributes, by its element and sizes
_SIZES = {}  # by the id of a type's shape, which _TYPES keeps alive
_SHAPES = {}  # a tensor's shape and count, by its sizes
_BROADCASTS = {}  # the types of two blocks after broadcasting, by those before
_CONSTANTS = {}  # a number as the operand that it becomes beside a block

_make_type, _make_tensor = tl.block_type.__init__, tl.tensor.__init__
_broadcast, _check_operands = TritonSemantic.broadcast_impl_value, TritonSemantic.binary_op_type_checking_impl


def remember_types(monkeypatch):
    monkeypatch.setattr(tl.block_type, "__init__", _init_type)
    monkeypatch.setattr(tl.tensor, "__init__", _init_tensor)
    monkeypatch.setattr(interpreter_semantic, "broadcast_impl_value", _broadcast_pair)
    monkeypatch.setattr(interpreter_semantic, "binary_op_type_checking_impl", _checked_operands)


def _init_type(self, element_ty, shape):
    sizes = _SIZES.get(id(shape)) or tuple([getattr(size, "value", size) for size in shape])
    if (known := _TYPES.get(key := (element_ty.name, sizes))) is None:
        _make_type(self, element_ty, shape)
        _TYPES[key], _SIZES[id(self.shape)] = vars(self).copy(), sizes
    else:
        self.__dict__.update(known)


def _init_tensor(self, handle, type):
    sizes = _SIZES[id(type.shape)] if type.is_block() else ()
    if (known := _SHAPES.get(sizes)) is None:
        _make_tensor(self, handle, type)
        _SHAPES[sizes] = self.shape, self.numel
    else:
        self.handle, self.type, self.dtype, (self.shape, self.numel) = handle, type, type.scalar, known


def _broadcast_pair(left, right):
    if left.shape is right.shape:
        return left, right
    if not (left.type.is_block() and right.type.is_block()):
        return _broadcast(interpreter_semantic, left, right)
    if (types := _BROADCASTS.get(key := (left.type.name, right.type.name))) is None:
        types = _BROADCASTS[key] = [one.type for one in _broadcast(interpreter_semantic, left, right)]
    return _broadcast_to(left, types[0]), _broadcast_to(right, types[1])


def _broadcast_to(block, type):
    if block.type.shape is type.shape:
        return block
    data = np.broadcast_to(block.handle.data, _SIZES[id(type.shape)])
    return tl.tensor(TensorHandle(data, block.handle.dtype.scalar), type)


def _checked_operands(left, right, *options, **named):
    if type(right) not in (int, float) or type(left) is not tl.tensor or named:
        return _check_operands(interpreter_semantic, left, right, *options, **named)
    if (constant := _CONSTANTS.get(key := (left.type.name, type(right), repr(right), options))) is not None:
        return left, constant
    checked = _check_operands(interpreter_semantic, left, right, *options)
    if checked[0] is left:
        _CONSTANTS[key] = checked[1]
    return checked
