"""Random expression graphs on the tape against PyTensor.

Set ``PM_EARLYSTOP_GRAPHS`` to the number of graphs to try.
"""

import os
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pytensor.compile.mode import Mode
from pytensor.gradient import disconnected_grad
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from pm_earlystop.model.tape import derivatives
from pm_earlystop.model.tape.derivatives import Dual, Order
from pm_earlystop.model.tape.duals import linearize
from pm_earlystop.model.tape.rules import elementwise
from pm_earlystop.model.tape.tape import Tape

GRAPHS = int(os.environ.get("PM_EARLYSTOP_GRAPHS", "200"))
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float32", "float64"]
ROUNDING = 1e-11  # Of the largest number that the graph computes on the way.
LARGEST = 60  # Entries of a term.


class Term(NamedTuple):
    """An expression as a user writes it, and the same in double precision for PyTensor to run."""

    written: Any
    double: Any
    shape: tuple[int, ...]
    degree: int
    """0 if constant, 1 if built from linear operations alone, and 2 otherwise."""

    @property
    def real(self):
        return self.written.dtype.startswith("float")


class Builder:
    """Each method whose name begins with ``add_`` makes a term from earlier ones."""

    def __init__(self, rng):
        self.rng, self.terms, self.inputs = rng, [], []
        for _ in range(2):
            shape = self.shape()
            static = shape if rng.random() < 0.5 else [1 if n == 1 else None for n in shape]
            dtypes = self.choose(["float64", "float64", "float32"]), "float64"
            self.inputs.append(Term(*(pt.tensor(dtype=d, shape=static) for d in dtypes), shape, 1))
        self.terms += self.inputs

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self):
        return tuple(int(n) for n in self.rng.integers(1, 4, self.rng.integers(4)))

    def data(self, shape, dtypes=DTYPES):
        dtype = self.choose(dtypes)
        if dtype in INTEGERS:
            top = self.choose([3, min(np.iinfo(dtype).max, 255)])
            values = self.rng.integers(0 if dtype[0] == "u" else -top, top + 1, shape)
        else:
            values = self.rng.normal(size=shape) * (self.rng.random(shape) < 0.8)
        values = np.asarray(values).astype(dtype)
        make = self.choose(
            [
                lambda v: pt.constant(v, dtype=v.dtype.name),
                lambda v: pytensor.shared(v, shape=v.shape),
            ]
        )
        return Term(
            make(values), make(values.astype(float) if dtype == "float32" else values), shape, 0
        )

    def apply(self, function, terms, degree, reference=None):
        written = function(*(each.written for each in terms))
        real = written.dtype.startswith("float")
        doubles = (each.double.astype("float64") if real else each.double for each in terms)
        double = (reference or function)(*doubles)
        double = double if real else disconnected_grad(double)
        moving = any(each.degree for each in terms)
        degree = max(degree if real else 2, *(each.degree for each in terms)) * moving
        zeros = {each.written: np.zeros(each.shape) for each in self.inputs}
        with np.errstate(all="ignore"):
            shape = np.shape(Tape([written], zeros)(zeros)[0])
        self.terms.append(Term(written, double, shape, degree))
        return self.terms[-1]

    def term(self):
        return self.terms[-1] if self.rng.random() < 0.6 else self.choose(self.terms)

    def fitted(self, shape, exact=False):
        """Data, or an earlier term, that broadcasts to ``shape``."""
        if not exact:
            kept = shape[self.rng.integers(len(shape) + 1) * (self.rng.random() < 0.3) :]
            shape = tuple(1 if self.rng.random() < 0.2 else n for n in kept)
        if self.rng.random() < 0.5:
            return self.data(shape)
        source = self.choose(self.terms)
        places = self.rng.integers(np.prod(source.shape, dtype=int), size=shape)
        return self.apply(lambda a: pt.specify_shape(a.ravel()[places], shape), [source], 1)

    def fixed(self, term):
        """``term`` with a static shape, which broadcasting needs."""
        return self.apply(lambda a: pt.specify_shape(a, term.shape), [term], 1)

    def array(self):
        a = self.fixed(self.term())
        return a if a.shape else self.apply(lambda a: a[None], [a], 1)

    def pair(self):
        a = self.fixed(self.term())
        return [a, self.fitted(a.shape)][:: self.choose([1, -1])]

    def add_sum(self):
        terms = self.pair()
        numeric = any(each.written.dtype != "bool" for each in terms)
        self.apply(self.choose([pt.add, pt.sub] if numeric else [pt.add]), terms, 1)

    def add_many(self):
        a = self.fixed(self.term())
        terms = [self.fitted(a.shape), self.fitted(a.shape), a]
        if a.real:
            function = self.choose([pt.add, pt.mul])
            self.apply(
                function, terms, 1 + (function is pt.mul and sum(t.degree for t in terms) > 1)
            )

    def add_product(self):
        terms = self.pair()
        self.apply(pt.mul, terms, 1 + all(each.degree for each in terms))

    def add_quotient(self):
        a, b = self.pair()
        if b.real:
            b = self.apply(lambda b: 1 + b * b, [b], 2)
        else:
            b = self.apply(lambda b: b + pt.eq(b, 0), [b], 2)
        self.apply(pt.true_div, [a, b], 1 + (b.degree > 0))

    def add_function(self):
        bounded = [
            pt.exp,
            pt.log1p,
            pt.arcsin,
            pt.expm1,
            lambda a: pt.gammaln(a + 2),
            lambda a: pt.sqrt(a + 1),
        ]
        plain = [pt.sin, pt.tanh, pt.sigmoid, pt.softplus, pt.arctan, pt.erf, pt.arcsinh]
        a, function = self.term(), self.choose(bounded + plain)
        if function in bounded:
            a = self.apply(lambda a: a / 2, [self.apply(pt.sin, [a], 2)], 1)
        self.apply(function, [a], 2)

    def add_kink(self):
        if (a := self.term()).real:
            clip = lambda a: pt.clip(a, -0.25, 0.75)  # noqa: E731
            steps = [pt.sign, pt.floor, pt.round, lambda a: a % 0.75, lambda a: a // 0.75]
            self.apply(self.choose([abs, clip, pt.square, lambda a: a**3, *steps]), [a], 2)

    def add_extreme(self):
        self.apply(self.choose([pt.maximum, pt.minimum]), self.pair(), 2)

    def add_comparison(self):
        a, b = self.pair()
        test = self.apply(self.choose([pt.lt, pt.ge, pt.eq, pt.neq]), [a, b], 2)
        self.apply(pt.mul, [test, a], 1 + (test.degree > 0))

    def add_switch(self):
        a, b = self.pair()
        test = self.fitted(np.broadcast_shapes(a.shape, b.shape))
        self.apply(pt.switch, [test, a, b], 1 + (test.degree > 0))

    def index(self, shape):
        def entry(n):
            places = self.rng.integers(-n, n, 2).astype(self.choose(INTEGERS[:4]))
            mask = np.arange(n) == self.rng.integers(n)
            basic = [slice(None), slice(None, None, -1), slice(n // 2, None), slice(None, None, 2)]
            return self.choose(
                [
                    *basic,
                    int(places[0]),
                    places,
                    places[:, None],
                    (places % n).astype(self.choose(INTEGERS[4:])),
                    mask,
                ]
            )

        if self.rng.random() < 0.15:
            return (self.rng.permutation(np.prod(shape)).reshape(shape) % 2 == 0,)
        return tuple(entry(n) for n in shape[: self.rng.integers(1, len(shape) + 1)])

    def add_index(self):
        a = self.array()
        index = self.index(a.shape)
        self.apply(lambda a: a[index], [a], 1)

    def add_selection(self):
        a = self.array()
        self.apply(lambda a: a[a > 0.25].sum() + a[a < 0.25].shape[0], [a], 2)

    def add_update(self):
        a = self.array()
        index = self.index(a.shape)
        places = np.arange(np.prod(a.shape)).reshape(a.shape)[index]
        b, kind = self.fitted(places.shape, exact=True), self.choose(["inc", "set", "last"])
        if not a.real:
            a = self.apply(lambda a: a * 0.5, [a], 1)
        # PyTensor's gradient counts the entries that a later one overwrites, so leave them out.
        pairs = enumerate(places.ravel())
        kept = list(range(places.size) if kind == "inc" else {p: i for i, p in pairs}.values())

        def written(whole, part):
            options = {"set_instead_of_inc": kind == "set", "ignore_duplicates": kind == "last"}
            return pt.inc_subtensor(whole[index], part, **options)

        def reference(whole, part):
            update = pt.set_subtensor if kind == "set" else pt.inc_subtensor
            return update(whole.ravel()[places.ravel()[kept]], part.ravel()[kept]).reshape(a.shape)

        self.apply(written, [a, b], 1, reference)

    def add_join(self):
        a = self.fixed(self.term())
        terms = [a, *(self.fitted(a.shape, exact=True) for _ in range(self.rng.integers(1, 3)))]
        terms = [terms[i] for i in self.rng.permutation(len(terms))]
        join = self.choose([pt.stack, pt.concatenate] if a.shape else [pt.stack])
        axis = int(self.rng.integers(len(a.shape) or 1))
        self.apply(lambda *parts: join(parts, axis), terms, 1)

    def add_reshape(self):
        a = self.array()
        order = [int(axis) for axis in self.rng.permutation(len(a.shape))]
        options = [
            lambda v: v.transpose(order),
            lambda v: v.reshape(a.shape[::-1]),
            lambda v: v.ravel(),
            lambda v: v if v.dtype == "uint64" else pt.repeat(v, 2, order[0]),
            lambda v: pt.broadcast_to(v, (2, *a.shape)),
            lambda v: pt.roll(v, 1, order[0]),
            lambda v: pt.diagonal(pt.atleast_2d(v)),
        ]
        self.apply(self.choose(options), [a], 1)

    def add_reduction(self):
        a = self.array()
        axis = int(self.rng.integers(-len(a.shape), len(a.shape)))
        axes = self.choose([None, axis, tuple({0, len(a.shape) - 1})])
        linear = [lambda v: v.sum(axes), lambda v: v.mean(axes)]
        if not a.real or self.rng.random() < 0.4:
            self.apply(self.choose(linear + [lambda v: v.cumsum(axis)] * a.real), [a], 1)
            return
        # A ramp breaks the ties and lifts the zeros at which PyTensor's gradient is wrong.
        ramp = self.rng.uniform(2, 3, a.shape)
        options = [
            lambda v: pt.sin(v).prod(axes),
            lambda v: (pt.sin(v) + ramp).cumprod(axis),
            lambda v: (pt.sin(v) + ramp).max(axes),
            lambda v: (pt.sin(v) + ramp).min(axes),
            lambda v: pt.sort(pt.sin(v) + ramp, axis),
            lambda v: pt.logsumexp(v, axes),
            lambda v: pt.special.softmax(v, axis),
            lambda v: pt.special.log_softmax(v, axis),
        ]
        self.apply(self.choose(options), [a], 2)

    def add_dot(self):
        a, n = self.array(), int(self.rng.integers(1, 4))
        if self.rng.random() < 0.5:
            inner = a.shape[-1]
            terms = [a, self.fitted(self.choose([(inner,), (inner, n), (1, inner, n)]), True)]
        else:
            inner = a.shape[-2:][0]
            terms = [self.fitted(self.choose([(inner,), (n, inner), (1, n, inner)]), True), a]
        if any(each.real for each in terms):
            self.apply(self.choose([pt.dot, pt.matmul]), terms, 1 + all(t.degree for t in terms))

    def add_cast(self):
        a, dtype = self.term(), self.choose(DTYPES)
        if dtype.startswith("float"):
            self.apply(lambda v: v.astype(dtype), [a], 1, lambda v: v)
        else:
            a = self.apply(lambda v: 2.5 + 2 * v, [self.apply(pt.sin, [a], 2)], 1)
            self.apply(lambda v: v.astype(dtype), [a], 2)

    def build(self, moves):
        for move in moves:
            getattr(self, move)()
            self.terms = [
                t for t in self.terms if np.prod(t.shape) <= LARGEST and len(t.shape) <= 4
            ]
        return self.terms[-1]


MOVES = [name for name in vars(Builder) if name.startswith("add_")]
LINEAR = [
    name
    for name in MOVES
    if name[4:] in ("sum", "product", "index", "update", "join", "reshape", "dot", "switch")
]


def check(seed, moves):
    rng = np.random.default_rng(seed)
    builder = Builder(rng)
    output, inputs = builder.build(moves), builder.inputs
    doubles, size = [each.double for each in inputs], int(np.prod(output.shape))
    weights = pt.dvector()
    total = (output.double.astype("float64").ravel() * weights).sum()
    gradients = pt.grad(total, doubles, disconnected_inputs="ignore", null_gradients="raise")
    options = {"mode": Mode("py", None), "on_unused_input": "ignore"}
    values = pytensor.function(doubles, [t.double for t in builder.terms], **options)
    row = pytensor.function([*doubles, weights], gradients, **options)

    point = [np.asarray(rng.normal(size=each.shape)) for each in inputs]
    *_, value = terms = values(*point)
    rows = [np.concatenate([np.ravel(g) for g in row(*point, unit)]) for unit in np.eye(size)]
    jacobian, tape = np.array(rows), Tape([output.written], [each.written for each in inputs])
    largest = max(1.0, np.abs(jacobian).max(), *(np.abs(each * 1.0).max() for each in terms))

    def assert_same(found, expected, scale=largest):
        np.testing.assert_allclose(found, expected, rtol=0, atol=ROUNDING * scale)

    assert_same(tape.run(*point)[0] * 1.0, value * 1.0)
    # One key moves both inputs, and the other only the second.
    sizes = [each.size for each in point]
    roots = {"both": rng.normal(size=(sum(sizes), 2)), "own": np.eye(sum(sizes))[:, sizes[0] :]}
    storages = [np.asarray, sparse.csr_array, aslinearoperator, np.asarray, sparse.csr_array]
    for storage, limit in zip(storages, [derivatives.DENSE_LIMIT] * 3 + [20] * 2, strict=True):
        first = {"both": storage(roots["both"][: sizes[0]])}
        second = {key: storage(root[sizes[0] :]) for key, root in roots.items()}
        seeds = dict(zip(tape.inputs, map(Dual, point, [first, second], strict=True), strict=True))
        with mock.patch.object(derivatives, "DENSE_LIMIT", limit):
            (found,) = linearize(tape, seeds)
        assert_same(found.value * 1.0, value * 1.0)
        assert not output.real or found.value.dtype == float
        for key, root in roots.items():
            block = found.blocks.get(key, np.zeros((size, root.shape[1])))
            assert_same(block @ np.eye(root.shape[1]), jacobian @ root)
            assert_same(block.T @ np.eye(size), (jacobian @ root).T)
        assert output.degree == 2 or found.order == Order.AFFINE
    for distance in (1, 30, 1000) if found.order == Order.AFFINE else ():
        move = roots["both"] @ rng.normal(size=2) + roots["own"] @ rng.normal(size=sizes[1])
        parts = np.split(distance * move, sizes[:1])
        far = values(*(x + part.reshape(x.shape) for x, part in zip(point, parts, strict=True)))
        change = np.ravel(far[-1] * 1.0 - value * 1.0)
        assert_same(change, jacobian @ move * distance, largest * distance)


@pytest.fixture(autouse=True, scope="module")
def _nothing_is_compiled():
    with pytensor.config.change_flags(cxx=""):
        yield


@settings(
    max_examples=GRAPHS,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(
    st.integers(0, 2**32),
    st.one_of(
        st.lists(st.sampled_from(each), min_size=1, max_size=7)
        for each in (MOVES, MOVES[::-1], LINEAR)
    ),
)
def test_a_random_graph_has_pytensors_values_and_jacobians_and_a_true_order(seed, moves):
    check(seed, moves)


def test_a_block_with_no_rows_passes_through_a_product():
    check(1_134_375_745, ["add_selection", "add_sum", "add_function", "add_selection"])


def check_twenty(moves):
    for seed in range(20):
        check(seed, moves)


def test_a_wrong_slope_is_noticed(monkeypatch):
    monkeypatch.setattr(elementwise, "_SUMS", (*elementwise._SUMS, pytensor.scalar.Maximum))
    with pytest.raises(AssertionError):
        check_twenty(["add_extreme"])


def test_a_wrong_order_is_noticed(monkeypatch):
    monkeypatch.setattr(elementwise.Rule, "order_in", lambda self, active: Order.AFFINE)
    with pytest.raises(AssertionError):
        check_twenty(["add_function"])
