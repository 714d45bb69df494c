"""Standard normal draws, made in compiled code one batch at a time.

No array of draws by person exists, so memory does not grow with them. A sampler holds a small
table that all persons share, and gives each person a key.
"""

from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxchoice.errors import SpecificationError

MAX_DIMENSIONS = 128
MAX_DRAWS = 2**20


class Sampler(Protocol):
    def keys(self, ids: pd.Index, dimensions: int, draws: int, seed: int) -> np.ndarray:
        """One line for each person."""

    def table(self, dimensions: int, batches: int, batch_size: int) -> Any: ...

    def uniforms(self, table: Any, keys: jax.Array, batch: Any, batch_size: int) -> jax.Array:
        """Shape (persons, dimensions, batch_size), strictly between 0 and 1."""


@dataclass(frozen=True)
class Sobol:
    """One Sobol net, with a random digital shift for each person.

    The shift comes from the seed and the person's id, so a person's draws do not depend on who
    else is in the data.
    """

    def keys(self, ids: pd.Index, dimensions: int, draws: int, seed: int) -> np.ndarray:
        salts = np.random.default_rng(seed).integers(2**64, size=dimensions, dtype=np.uint64)
        mixed = pd.util.hash_array((_hash_ids(ids)[:, None] ^ salts).ravel())
        return (mixed >> np.uint64(32)).astype(np.uint32).reshape(-1, dimensions)

    def table(self, dimensions: int, batches: int, batch_size: int) -> np.ndarray:
        points = np.zeros((dimensions, 1), np.uint32)
        for direction in _sobol_directions()[:dimensions].T:
            if points.shape[1] < batches * batch_size:
                points = np.hstack([points, points[:, ::-1] ^ direction[:, None]])
        used = points[:, : batches * batch_size].reshape(dimensions, batches, batch_size)
        return used.swapaxes(0, 1).copy()

    def uniforms(self, table: Any, keys: jax.Array, batch: Any, batch_size: int) -> jax.Array:
        return ((table[batch][None] ^ keys[:, :, None]).astype(float) + 0.5) / 2**32


@dataclass(frozen=True)
class Halton:
    """Plain Halton sequences, dealt out as mlogit and xlogit do.

    After the first 100 elements, each person in order of id takes the next run. No seed is used.
    """

    def keys(self, ids: pd.Index, dimensions: int, draws: int, seed: int) -> np.ndarray:
        if len(ids) * draws > 8e9:  # three look-ups in the table reach no further
            raise SpecificationError(
                "Halton sequences hold at most 8 billion draws in all. Use sampler='sobol'."
            )
        return 100.0 + draws * np.arange(len(ids))

    def table(self, dimensions: int, batches: int, batch_size: int) -> Any:
        """The start of each sequence, up to a power of its base."""
        primes = (n for n in count(2) if all(n % k for k in range(2, int(n**0.5) + 1)))
        runs = []
        for base in islice(primes, dimensions):
            run = np.zeros(1)
            while len(run) < 2048:
                run = (run + np.arange(base)[:, None] / (base * len(run))).ravel()
            runs.append(run)
        lengths = np.array([[len(run)] for run in runs], float)
        return np.concatenate(runs), lengths.cumsum(axis=0) - lengths, lengths

    def uniforms(self, table: Any, keys: jax.Array, batch: Any, batch_size: int) -> jax.Array:
        values, starts, lengths = (jnp.asarray(array)[None] for array in table)
        index = (
            keys[:, None, None]
            + (batch * batch_size + jnp.arange(batch_size, dtype=float))[None, None]
        )
        result: Any = 0.0
        for place in range(3):  # in floats, as integer division does not vectorise
            higher = jnp.floor((index + 0.5) * (1 / lengths))
            digit = (index - higher * lengths + starts).astype(jnp.int32)
            found = values[0].at[digit].get(mode="promise_in_bounds", wrap_negative_indices=False)
            result, index = result + found * (1 / lengths) ** place, higher
        return result


SAMPLERS: dict[str, Sampler] = {"sobol": Sobol(), "halton": Halton()}

# Wichura (1988), algorithm AS 241. Numerators and denominators, highest power first.
# fmt: off
_CENTRE = (
    (2.5090809287301227e3, 3.3430575583588128e4, 6.7265770927008701e4, 4.5921953931549871e4,
     1.3731693765509461e4, 1.9715909503065514e3, 1.3314166789178438e2, 3.3871328727963666),
    (5.2264952788528546e3, 2.8729085735721943e4, 3.9307895800092711e4, 2.1213794301586596e4,
     5.3941960214247511e3, 6.8718700749205791e2, 4.2313330701600911e1, 1.0),
)
_TAIL = (
    (7.7454501427834141e-4, 2.2723844989269185e-2, 2.4178072517745061e-1, 1.2704582524523684,
     3.6478483247632046, 5.7694972214606914, 4.6303378461565453, 1.4234371107496836),
    (1.0507500716444168e-9, 5.4759380849953449e-4, 1.5198666563616457e-2, 1.4810397642748007e-1,
     6.8976733498510000e-1, 1.6763848301838038, 2.0531916266377588, 1.0),
)
# fmt: on


def normal_quantile(uniform: jax.Array) -> jax.Array:
    """Exact to rounding from 1e-11 to 1 - 1e-11, in a quarter of the time of JAX's ``ndtri``."""
    offset = uniform - 0.5
    central = abs(offset) <= 0.425
    depth = jnp.sqrt(-jnp.log(jnp.minimum(uniform, 1 - uniform)))
    variable = jnp.where(central, 0.180625 - offset**2, depth - 1.6)

    def polynomial(coefficients: tuple[float, ...]) -> Any:
        result: Any = coefficients[0]
        for coefficient in coefficients[1:]:
            result = result * variable + coefficient
        return result

    top, bottom = (
        jnp.where(central, polynomial(centre), polynomial(tail))
        for centre, tail in zip(_CENTRE, _TAIL, strict=True)
    )
    return jnp.where(central, offset, jnp.sign(offset)) * top / bottom


@cache
def _sobol_directions() -> np.ndarray:
    integers = np.loadtxt(Path(__file__).with_name("sobol.txt"), np.uint32)
    return integers << np.arange(31, 31 - integers.shape[1], -1, dtype=np.uint32)


def _hash_ids(ids: pd.Index) -> np.ndarray:
    """Equal for 7 and "7". Only rows of wide data can share an id, and they are told apart."""
    parts = {}
    for level in range(ids.nlevels):
        values = ids.get_level_values(level)
        if values.dtype.kind not in "iu":
            values = values.astype(str)
            if values.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
                values = values.astype(np.int64)
        parts[level] = values.astype(np.int64) if values.dtype.kind in "iu" else values
    hashes = pd.util.hash_pandas_object(pd.DataFrame(parts), index=False)
    repeats = 0 if ids.is_unique else hashes.groupby(hashes).cumcount().to_numpy(np.uint64)
    return hashes.to_numpy() + repeats
