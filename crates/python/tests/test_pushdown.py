"""Polars, DuckDB and pyarrow get from a table the rows that they get from plain Arrow."""

import datetime as dt
import itertools
import math
from decimal import Decimal
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import forebay
from forebay import Store

DAY = dt.date(2024, 1, 31)
NOON = dt.datetime(2024, 1, 31, 12, tzinfo=dt.timezone.utc)
VALUES: dict[str, tuple[pa.DataType, list[Any]]] = {
    "n": (pa.int32(), [-1, 0, 24, 2**31 - 1]),
    "f": (pa.float64(), [-0.0, 0.0, 0.1, math.inf, math.nan]),
    "h": (pa.float32(), [0.1, 0.5]),
    "d": (pa.decimal128(15, 2), [Decimal("0.05"), Decimal("0.06"), Decimal("24.00")]),
    "s": (pa.string(), ["", "a%", "ab", "é"]),
    "b": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [DAY, DAY + dt.timedelta(1)]),
    "t": (pa.timestamp("us", "UTC"), [NOON, NOON + dt.timedelta(microseconds=1)]),
    "p": (pa.struct({"x": pa.int64()}), [{"x": 1}, {"x": None}, {"x": 3}]),
}
ROWS = 60
PLAIN = pa.table(
    {"row": range(ROWS)}
    | {
        name: pa.array(itertools.islice(itertools.cycle([*values, None]), ROWS), data_type)
        for name, (data_type, values) in VALUES.items()
    }
)


class Watched(forebay.Table):
    """Notes how many rows and columns its latest scan returns."""

    shape = (0, 0)

    def scan(self, *arguments: Any, **options: Any) -> forebay.Scan:
        scan = super().scan(*arguments, **options)
        self.shape = pa.table(scan).shape
        return scan


@pytest.fixture
def cached(store: Store) -> Watched:
    return Watched(store.cache(PLAIN)._native, store)


c = pl.col
PUSHED_FROM_POLARS = [
    c("n") < 24,
    pl.lit(0) >= c("n"),
    ~(c("n") == 0),
    c("n").is_between(0, 24, closed="left"),
    c("n").is_in([0, 24]),
    ~c("n").is_in([0, None]),
    c("n").is_null() | c("b"),
    c("f") > 0.0,
    c("f") == -0.0,
    c("h") <= 0.1,
    c("d").is_between(Decimal("0.05"), Decimal("0.06")),
    c("s") > "ab",
    c("s").str.starts_with("a%"),
    c("s").str.contains("b", literal=True),
    c("day") > DAY,
    c("t") > NOON,
    c("p").struct.field("x") > 1,
]
OTHERS_FROM_POLARS = [
    c("n") < 23.5,
    c("n") < 2**40,
    c("n").eq_missing(None),
    c("n").ne_missing(0),
    c("n").is_in([0, None], nulls_equal=True),
    (c("n") >= 0) & (c("n") % 2 == 0),
    c("n") > c("row"),
    c("n") > c("n").mean(),
    c("f").eq(math.nan),
    c("f") < math.inf,
    c("f").is_in([math.nan, 0.0]),
    c("d") > 0.055,
    c("d") > Decimal("0.055"),
    c("d") < 24,
    c("s").str.contains("a."),
    c("day") > NOON.replace(tzinfo=None),
]


@pytest.mark.parametrize("predicate", PUSHED_FROM_POLARS + OTHERS_FROM_POLARS, ids=str)
def test_polars_gets_its_own_answer(cached: Watched, predicate: pl.Expr) -> None:
    def queries(frame: pl.LazyFrame) -> list[list[int]]:
        plans = [frame.head(20).filter(predicate), frame.filter(predicate).head(3)]
        return [
            it.select("row").collect()["row"].to_list() for it in [*plans, frame.filter(predicate)]
        ]

    expected = queries(pl.DataFrame(PLAIN).lazy())
    assert queries(cached.to_polars()) == expected
    if any(predicate is it for it in PUSHED_FROM_POLARS):
        assert cached.shape[0] == len(expected[-1])


def test_polars_pushes_its_columns_and_its_limit(cached: Watched) -> None:
    assert cached.to_polars().select("s", "n").head(2).collect().rows() == [("", -1), ("a%", 0)]
    assert cached.shape == (2, 2)
    assert cached.to_polars().select(pl.len()).collect().item() == ROWS


PUSHED_FROM_DUCKDB = [
    "n < 24",
    "n <> 0",
    "n BETWEEN 0 AND 24 AND s = 'ab'",
    "d BETWEEN 0.05 AND 0.06",
    "f <= 0",
    "s > 'ab'",
    "day > DATE '2024-01-31'",
    "p.x > 1",
]
OTHERS_FROM_DUCKDB = [
    "n IN (0, 24)",
    "n NOT IN (0, NULL)",
    "n IS NULL OR n = 0",
    "b",
    "n < 23.5",
    "f > 0",
    "f >= 'NaN'",
    "f <> 'NaN'",
    "f IN (0, 'NaN')",
    "f IS NULL",
    "h = 0.1",
    "d > 0.055",
    "s LIKE 'a%'",
    "t > TIMESTAMPTZ '2024-01-31 13:00:00+01'",
    "n IN (SELECT 24 UNION SELECT -1)",
]


@pytest.mark.parametrize("condition", PUSHED_FROM_DUCKDB + OTHERS_FROM_DUCKDB)
def test_duckdb_gets_its_own_answer(cached: Watched, condition: str) -> None:
    database = duckdb.connect()
    database.from_arrow(PLAIN).to_table("native")
    query = f"SELECT row FROM {{}} WHERE {condition} ORDER BY row"
    expected = database.sql(query.format("native")).fetchall()
    assert database.sql(query.format("cached")).fetchall() == expected
    if condition in PUSHED_FROM_DUCKDB:
        assert cached.shape[0] == len(expected) and cached.shape[1] <= 3


def test_duckdb_pushes_filters_to_a_table_from_polars(store: Store) -> None:
    frame = pl.DataFrame({"s": ["a", "b", None], "list": [["x"], None, []], "p": [{"t": "y"}] * 3})
    frame = frame.with_columns(kind=pl.col("s").cast(pl.Categorical))
    cached = Watched(store.cache(frame)._native, store)
    rows = duckdb.sql("SELECT * FROM cached WHERE s = 'a'").fetchall()
    assert (rows, cached.shape) == ([("a", ["x"], {"t": "y"}, "a")], (1, 4))
    unpushed = ds.field("s") == ds.field("kind")
    assert cached.to_table(columns=["s"], filter=unpushed).to_pydict() == {"s": ["a", "b"]}


@pytest.mark.parametrize(
    "expression",
    [
        ds.field("f") > 0.0,
        ~(ds.field("f") > 0.0),
        ds.field("f") != 0.0,
        ~ds.field("b"),
        ds.field("f").is_null(nan_is_null=True),
        ~ds.field("n").isin([0, 24]),
        ds.field("n").isin([0, None]),
        (ds.field("n") >= 0) & (ds.field("row") > ds.field("n")),
    ],
    ids=str,
)
def test_pyarrow_gets_its_own_answer(cached: Watched, expression: ds.Expression) -> None:
    expected = PLAIN.filter(expression).select(["row"])
    assert cached.to_table(columns=["row"], filter=expression).equals(expected)
