"""For the kernels of `clickprior.jit`: numbers at any byte of an array, or of one record. No view allows that."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    holder, number = signature.args[0], signature.args[2].instance_type
    start = arguments[0]
    if isinstance(holder, types.Array):
        start = context.make_array(holder)(context, builder, start).data
    first_byte = builder.bitcast(start, context.get_value_type(types.uint8).as_pointer())
    return builder.bitcast(builder.gep(first_byte, [arguments[1]]), context.get_value_type(number).as_pointer())


def _get(_: Any, holder: Any, at: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return number.instance_type(holder, types.intp, number), generate


def _put(_: Any, holder: Any, at: Any, number: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.none(holder, types.intp, number, number.instance_type), generate


get: Any = intrinsic(_get)
"""`get(content, at, np.float32)`"""
put: Any = intrinsic(_put)
"""`put(content, at, np.float32, value)`"""
