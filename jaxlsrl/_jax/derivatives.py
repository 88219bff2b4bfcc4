"""Functions that are differentiated through an equal function."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
from jax.custom_derivatives import SymbolicZero

from jaxlsrl._jax.types import PyTree

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T")


def standard_numerics(function: F) -> F:
    """Runs `function` with NumPy's promotion, and keeps a GPU from rounding products to TF32."""

    @functools.wraps(function)
    def wrapped(*args: PyTree, **keywords: PyTree) -> PyTree:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **keywords)

    return cast(F, wrapped)


def perturbed_jvp(function: Callable[..., T], primals: PyTree, tangents: PyTree) -> tuple[T, T]:
    """`jax.jvp` that spends nothing on the arguments whose tangents are symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    moving = {i: x for i, x in enumerate(jax.tree.leaves(tangents)) if type(x) is not SymbolicZero}

    @standard_numerics
    def of_moving(values: dict[int, jax.Array]) -> T:
        return function(
            *jax.tree.unflatten(structure, [values.get(i, x) for i, x in enumerate(leaves)])
        )

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


def with_derivative(fast: F, differentiable: Callable[..., object]) -> F:
    """Runs `fast`, except under differentiation, where its equal `differentiable` runs."""
    function = jax.custom_jvp(fast)
    function.defjvp(functools.partial(perturbed_jvp, differentiable), symbolic_zeros=True)
    return cast(F, function)
