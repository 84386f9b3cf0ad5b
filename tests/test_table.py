import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bnpreg.models.data.schema import Covariate, Grouping, Schema
from bnpreg.models.data.table import read_table

N = 12
X = ["iq", "girl", "track"]
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def pupils(**changes):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "score": rng.normal(size=N),
            "iq": rng.normal(100, 15, size=N),
            "girl": np.arange(N) % 2 == 0,
            "track": cycle("c", "a", "b"),
            "school": cycle(30, 10, 20, 40),
            "note": "unused",
        }
    )
    return table.assign(**changes)


def cycle(*values):
    return [values[i % len(values)] for i in range(N)]


def objects(*values):
    return pd.Series(cycle(*values), dtype=object)


def read(data=None, **options):
    options = {"y": "score", "x": X, "group": "school"} | options
    return read_table(pupils() if data is None else data, **options)


def through_json(schema):
    return Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False)))


def test_schema_and_arrays():
    data = pupils()
    schema, table = read(data)
    assert schema.covariates == (
        Covariate("iq", "numeric"),
        Covariate("girl", "boolean"),
        Covariate("track", "categorical", ("a", "b", "c")),
    )
    assert schema.groups == (Grouping("school", (10, 20, 30, 40)),)
    assert schema.features == ("iq", "girl", "track[b]", "track[c]")
    assert schema.numeric == (True, False, False, False)
    assert (schema.levels, schema.censored) == ((), (-np.inf, np.inf))
    assert list(map(str, table.dtypes)) == ["float64", "float64", "bool", "category", "category"]
    raw = np.column_stack([data.iq, data.girl, data.track == "b", data.track == "c"])
    assert_allclose(schema.design(table), (raw - raw.mean(0)) / raw.std(0))
    assert_array_equal(schema.response(table), data.score, strict=True)
    assert_array_equal(schema.codes(table, "school")[0], np.array(cycle(2, 0, 1, 3)), strict=True)
    assert_array_equal(schema.log_exposure(table), np.zeros(N))


def test_the_clean_table_is_a_copy():
    data = pupils()
    _, table = read(data)
    data.loc[0, "iq"] = -1.0
    table.loc[1, "iq"] = -2.0
    assert table.iq[0] > 0
    assert data.iq[1] > 0


def test_several_responses_and_an_exposure():
    data = pupils(maths=np.arange(N) ** 2, hours=cycle(1.0, 2.5))
    schema, table = read(data, y=["score", "maths"])
    assert_array_equal(schema.response(table), data[["score", "maths"]])
    assert not schema.has_outcome(schema.clean(data.drop(columns="maths")))
    schema, table = read(data, y="maths", outcome="poisson", exposure="hours")
    assert_array_equal(schema.response(table), data.maths, strict=True)
    assert_allclose(schema.log_exposure(table), np.log(data.hours))


STORAGE = {
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d).cast({"track": pl.Categorical}),
    "polars columns": lambda d: pl.from_pandas(d).to_dict(),
    "mapping": lambda d: d.to_dict("list"),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda d: pa.table(d.astype({"track": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "object": lambda d: d.astype(object),
    "categorical": lambda d: d.astype({"track": "category", "school": "category"}),
    "float groups": lambda d: d.astype({"school": float}),
    "sparse": lambda d: d.astype({"iq": pd.SparseDtype(float)}),
    "untidy header": lambda d: d.rename(columns={"iq": " IQ ", "score": "\ufeffscore"}),
    "repeated index": lambda d: d.set_axis([7] * N),
    "multi-index": lambda d: d.set_index(["note", "track"], drop=False),
}


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
def test_storage_does_not_matter(store):
    expected, expected_table = read()
    data = store(pupils())
    schema, table = read(data)
    assert repr(schema) == repr(expected)
    pd.testing.assert_frame_equal(table.reset_index(drop=True), expected_table)
    pd.testing.assert_frame_equal(schema.clean(data), table)
    if isinstance(data, pd.DataFrame):
        assert table.index.equals(data.index)


@pytest.mark.parametrize("name", ["polars", "mapping", "nullable", "arrow", "object"])
def test_missing_values_are_found_in_any_storage(name):
    data = pupils().convert_dtypes()
    for row, column in enumerate(["score", *X, "school"]):
        data.loc[row, column] = None
    data = STORAGE[name](data)
    with pytest.raises(ValueError, match=r"5 of 12 rows.*'girl': 1.*missing=\"drop\""):
        read(data)
    schema, table = read(data, missing="drop")
    assert list(table.index) == list(range(5, N))
    assert schema.covariates == read()[0].covariates


def test_empty_rows_are_skipped_but_not_rows_with_other_content():
    data = pupils().reindex(range(N + 2))
    data.loc[N, "track"] = " "
    schema, table = read(data)
    assert schema == read()[0]
    assert len(table) == len(schema.clean(data)) == N
    data.loc[N, "note"] = "absent"
    with pytest.raises(ValueError, match="1 of 13 rows"):
        read(data)


@pytest.mark.parametrize("name", ["a b", "a.b/c", "$", "âge", "__import__('os')", 0, 1.5, ("a", 1)])
def test_any_column_name(name):
    data = pupils().rename(columns={"iq": name})
    schema, table = read(data, x=name)
    assert schema.features == (str(name),)
    assert read(table, x=name)[0] == schema
    assert_array_equal(schema.design(schema.clean(data)), schema.design(table))


def test_feature_names_are_unique():
    schema, _ = read(pupils().rename(columns={"iq": "track[b]"}), x=["track", "track[b]"])
    assert schema.features == ("track[b]'", "track[c]", "track[b]")


@pytest.mark.parametrize(
    "values, levels",
    [
        (cycle("0", "1", "2", "3+"), ("0", "1", "2", "3+")),
        (pd.Categorical(cycle("1", "2")), ("1", "2")),
        (pd.Categorical(cycle(3, 1), [3, 2, 1]), (3, 1)),
        (pd.cut(np.arange(N), [-1, 5, 20]), ("(-1, 5]", "(5, 20]")),
        (pd.Categorical(cycle("1 11", "11 1")), ("1 11", "11 1")),
        (objects(1, 2.5, Decimal("3.5"), Fraction(1, 2)), ()),
        (np.arange(N, dtype=float), ()),
    ],
)
def test_covariate_levels(values, levels):
    schema, _ = read(pupils(track=values))
    assert schema.covariates[2].levels == levels
    assert repr(through_json(schema)) == repr(schema)


def test_long_integer_groups_stay_distinct():
    ids = cycle(2**60, 2**60 + 1, None)
    data = pl.from_pandas(pupils()).with_columns(school=pl.Series(ids))
    assert read(data, missing="drop")[0].groups[0].levels == (2**60, 2**60 + 1)


GRADES = ["low", "mid", "high"]


@pytest.mark.parametrize(
    "outcome, values, levels, codes",
    [
        ("binary", cycle(True, False), (False, True), (1, 0)),
        ("binary", cycle(1.0, 0.0), (0, 1), (1, 0)),
        ("binary", cycle("yes", "no"), ("no", "yes"), (1, 0)),
        ("binary", pd.Categorical(cycle("high", "low"), GRADES), ("low", "high"), (1, 0)),
        ("ordinal", cycle(10, 2, 5), (2, 5, 10), (2, 0, 1)),
        ("ordinal", pd.Categorical(cycle("high", "low"), GRADES, True), tuple(GRADES), (2, 0)),
    ],
)
def test_classes(outcome, values, levels, codes):
    schema, table = read(pupils(score=values), outcome=outcome)
    assert repr(through_json(schema).levels) == repr(levels)
    assert_array_equal(schema.response(table), np.array(cycle(*codes)), strict=True)
    assert schema.response(schema.clean(pupils(score=values)[:1])) == codes[0]


def test_a_subset_keeps_every_ordinal_class():
    schema, table = read(pupils(score=cycle(1, 2, 3)), outcome="ordinal")
    assert read(table[table.score != 2], outcome="ordinal")[0].levels == schema.levels == (1, 2, 3)


def test_a_polars_enum_is_ordered():
    data = pl.from_pandas(pupils(score=cycle("high", "low"))).cast({"score": pl.Enum(GRADES)})
    assert read(data, outcome="ordinal")[0].levels == tuple(GRADES)


def test_a_subset_is_not_mistaken_for_ids():
    labels = [f"c{i}" for i in range(N)]
    data = pd.concat([pupils(track=labels, id=np.arange(N))] * 2)
    _, table = read(data, x=["track", "id"])
    assert len(read(table[:N], x=["track", "id"])[0].features) == N


REFUSED = [
    ({"iq": cycle(1, 2, np.inf)}, {}, "'iq' is infinite in 4 rows"),
    ({"school": cycle(1, 2, np.inf)}, {}, "'school' is infinite"),
    ({"track": cycle("a", "b", "")}, {}, "missing values in 'track': 4"),
    ({"iq": np.nan}, {"missing": "drop"}, "'iq' is missing in every row"),
    ({}, {"x": "trak"}, "no column 'trak'. Did you mean 'track'"),
    ({}, {"x": "zzz"}, "no column 'zzz'.*'score', 'iq'"),
    ({"IQ": 1}, {"x": "Iq"}, "'Iq' is ambiguous"),
    ({}, {"x": ["iq", "score"]}, "'score' is given in both y and x"),
    ({}, {"x": ["iq", "iq"]}, "'iq' is given twice in x"),
    ({}, {"x": [], "group": None}, "x names no column"),
    ({"iq": 3}, {}, "'iq' is constant"),
    ({"iq": cycle(0.3, 0.1 + 0.2)}, {}, "'iq' is constant"),
    ({"girl": True}, {}, "'girl' is constant: every row is True"),
    ({"track": "a"}, {}, "'track' is constant"),
    ({"score": 0.0}, {}, "'score' is constant"),
    ({"score": 1}, {"outcome": "binary"}, "'score' is constant"),
    ({"school": 1}, {}, "'school'.*more than one level"),
    ({"iq": cycle("1,5", "2")}, {}, "'iq' holds numbers read as text.*decimal"),
    ({"score": cycle("1,5", "2")}, {}, "'score' holds numbers read as text.*decimal"),
    ({"iq": objects(1.5, "2 ")}, {}, "'iq'.*stray spaces"),
    ({"iq": cycle("1", "2", "n/a")}, {}, "'iq'.*'n/a'.*na_values"),
    ({"iq": cycle("1%", "2%")}, {}, "'iq'.*to_numeric.*category"),
    ({"iq": pd.date_range("2020", periods=N)}, {}, "'iq' holds dates"),
    ({"iq": pd.date_range("2020", periods=N).date}, {}, "'iq' holds dates"),
    ({"iq": pd.period_range("2020", periods=N, freq="M")}, {}, "'iq' holds dates"),
    ({"iq": pd.to_timedelta(range(N), "D")}, {}, "'iq' holds dates or times"),
    ({"iq": cycle("03.01.2020", "04.01.2020")}, {}, "'iq' holds dates"),
    ({"iq": cycle(1j, 2j)}, {}, "'iq' holds values of type complex"),
    ({"iq": objects([1], [2])}, {}, "'iq' holds values of type list"),
    ({"track": [f"p{i}" for i in range(N)]}, {}, "'track' looks like an ID"),
    ({"iq": np.arange(1, N + 1)}, {}, "'iq' looks like an ID or a row number"),
    ({"pupilId": np.arange(N) ** 2}, {"x": "pupilId"}, "'pupilId' looks like an ID"),
    ({"track": cycle("a", "A", "b")}, {}, "'track'.*'A' and 'a'.*case or spacing"),
    ({"school": cycle("St Ann", "St  Ann ")}, {}, "'school'.*case or spacing"),
    ({"school": objects(1, "1", 2)}, {}, "'school'.*one is text"),
    ({"score": cycle("a", "b")}, {}, "'score' must be numeric.*binary"),
    ({"score": cycle(1, -1)}, {"outcome": "count"}, "'score' is negative"),
    ({"score": cycle(1, 1.5)}, {"outcome": "poisson"}, "'score' is fractional"),
    ({"score": cycle(1, 1e30)}, {"outcome": "poisson"}, "'score' is too large"),
    ({"score": cycle(0, 1, 2)}, {"outcome": "binary"}, "'score' has 3 classes"),
    ({"score": cycle("a", "b")}, {"outcome": "ordinal"}, "'score'.*no order"),
    ({"score": pd.Categorical(cycle(1, 2))}, {"outcome": "ordinal"}, "'score'.*no order"),
    ({}, {"outcome": "ordinal"}, "'score' has fractional"),
    ({}, {"censored": (0, None)}, "'score' is below the lower censoring limit"),
    ({}, {"censored": (None, 0)}, "'score' is above the upper censoring limit"),
    ({}, {"censored": (1, 0)}, "not an interval"),
    ({}, {"censored": (np.nan, 0)}, "not an interval"),
    ({}, {"censored": 3}, "not a pair"),
    ({}, {"censored": (0, 9), "outcome": "count"}, "needs a continuous outcome"),
    ({}, {"y": ["score", "note"], "censored": (0, 9)}, "Several responses.*censored="),
    ({}, {"y": ["score", "note"], "outcome": "binary"}, "Several responses.*binary"),
    ({}, {"exposure": "note"}, "exposure='note' needs"),
    ({"score": cycle(0, 1), "t": 0}, {"exposure": "t", "outcome": "poisson"}, "'t' is zero"),
    ({}, {"outcome": "logit"}, "outcome='logit' is unknown"),
    ({}, {"missing": "guess"}, "missing='guess' is unknown"),
]


@pytest.mark.parametrize("changes, options, message", REFUSED, ids=[case[2] for case in REFUSED])
def test_refused_columns_and_options(changes, options, message):
    with pytest.raises(ValueError, match=message):
        read(pupils(**changes), **options)


@pytest.mark.parametrize(
    "data, error, message",
    [
        (np.ones((N, 3)), TypeError, "not ndarray"),
        (pl.from_pandas(pupils()).lazy(), TypeError, "collect"),
        (pupils()[:2], ValueError, "too few rows: 2"),
        (pupils()[:0], ValueError, "too few rows: 0"),
        (pupils().rename(columns={"note": "iq"}), ValueError, "2 columns named 'iq'"),
        (pupils().set_index("school"), ValueError, "reset_index"),
        ({"score;iq": ["1;2"]}, ValueError, "sep="),
        ({"score": [1, 2], "iq": [1]}, ValueError, "differ in length"),
    ],
)
def test_refused_tables(data, error, message):
    with pytest.raises(error, match=message):
        read(data)


@pytest.mark.parametrize("rows", [[], [4], [0, 3, 6]])
def test_new_rows_use_the_training_scaling(rows):
    schema, table = read()
    new = schema.clean(pupils().iloc[rows, :0:-1])
    assert not schema.has_outcome(new)
    assert list(new.index) == rows
    assert_array_equal(schema.design(new), schema.design(table)[rows], strict=True)
    assert_array_equal(schema.codes(new, "school")[0], schema.codes(table, "school")[0][rows])
    with pytest.raises(ValueError, match="lacks the outcome"):
        schema.response(new)


def test_new_rows_may_be_stored_differently():
    schema, table = read()
    new = schema.clean(pupils(girl=cycle(1, 0), score=np.nan))
    pd.testing.assert_frame_equal(new, table.drop(columns="score"))
    assert schema.design(schema.clean(pd.DataFrame(columns=table.columns))).shape == (0, 4)
    one_row = schema.clean(pupils().iloc[0].to_dict())
    assert_array_equal(schema.design(one_row), schema.design(table)[:1])


def test_a_covariate_does_not_stand_in_for_an_absent_outcome():
    data = pupils().rename(columns={"iq": "Score"})
    schema, _ = read(data, x="Score")
    assert not schema.has_outcome(schema.clean(data.drop(columns="score")))


def test_unseen_groups_are_numbered_after_the_known():
    schema, _ = read()
    codes, unseen = schema.codes(schema.clean(pupils(school=cycle(99.0, 20.0, 5.0))), "school")
    assert unseen == (5, 99)
    assert list(codes) == cycle(5, 1, 4)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"track": "z"}, "'track' has unseen categories: 'z'"),
        ({"track": "A "}, "'track'.*case or spacing"),
        ({"school": "10"}, "'school'.*one is text"),
        ({"school": "010"}, "'school'.*one is text"),
        ({"iq": cycle(1, np.nan)}, "6 of 12 rows.*'iq': 6"),
        ({"iq": np.inf}, "'iq' is infinite"),
        ({"iq": "high"}, "'iq' must be numeric"),
        ({"girl": 2}, "'girl' is neither True nor False"),
        ({"score": 10}, "'score' is above"),
        ({"score": cycle(1, np.nan)}, "drop its column"),
    ],
)
def test_refused_new_rows(changes, message):
    schema, _ = read(censored=(None, 9))
    with pytest.raises(ValueError, match=message):
        schema.clean(pupils(**changes))


@quick
@given(st.integers(-300, 298), st.sampled_from([0, 1e6, -1e9]))
def test_design_is_the_same_in_any_units(power, offset):
    steps = np.arange(N) ** 2.0
    schema, table = read(pupils(iq=(steps + offset) * 10.0**power))
    expected = (steps - steps.mean()) / steps.std()
    assert_allclose(schema.design(table)[:, 0], expected, atol=1e-14 * (1 + abs(offset) / 10))
    assert through_json(schema) == schema


labels = st.one_of(
    st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.text("abé/[]$", min_size=1)
)


@quick
@given(st.lists(labels, min_size=2, max_size=6, unique=True), st.permutations(range(N)))
def test_codes_point_at_each_rows_label(values, order):
    data = pupils(school=objects(*values)).iloc[order]
    schema, table = read(data)
    restored = through_json(schema)
    assert repr(restored) == repr(schema)
    codes, unseen = restored.codes(restored.clean(data), "school")
    assert unseen == ()
    assert [schema.groups[0].levels[code] for code in codes] == list(data.school)
    assert read(table)[0] == schema


@quick
@given(st.sets(st.integers(0, N - 1), min_size=7))
def test_a_subset_reads_as_the_same_rows_of_the_original(rows):
    rows = sorted(rows)
    _, table = read()
    assert read(table.iloc[rows])[0] == read(pupils().iloc[rows])[0]


@pytest.mark.parametrize("twin", ["girl.", "ｇｉｒｌ", "girl\0", "gi\u200brl"])
def test_labels_that_look_alike_are_refused(twin):
    if "\0" in twin and pd.__version__ < "3":
        pytest.skip("pandas 2 ends text at a NUL, which gives the clean label.")
    data = {"y": [1.0, 2, 3, 4], "sex": ["girl", "boy", twin, "boy"]}
    with pytest.raises(ValueError, match=r"'sex' has labels .* full stop or in Unicode form"):
        read_table(data, "y", "sex")


@pytest.mark.parametrize("negative", ["(1.5)", "1.5-", "−1.5"])
def test_negative_numbers_read_as_text_do_not_become_categories(negative):
    data = {"y": [1.0, 2, 3, 4], "profit": ["0.5", negative, "0.5", "2"]}
    with pytest.raises(ValueError, match="'profit' holds numbers read as text") as refusal:
        read_table(data, "y", "profit")
    assert repr(negative) in str(refusal.value)


def test_a_title_read_as_the_header_is_pointed_out():
    with pytest.raises(ValueError, match="skiprows"):
        read_table({"Report": ["y", "1"], "Unnamed: 1": ["x", "2"]}, "y", "x")
