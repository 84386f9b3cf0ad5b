"""`save` and `load`: what comes back, and what is refused."""

import datetime
import json
import subprocess
import sys
from contextlib import contextmanager

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from fits import index_fit, index_model, pupils, sample, surface_fit

import bnpreg as bnp
from bnpreg import files
from bnpreg.labels import decode_index, encode_index
from bnpreg.models import limits

DAYS = pd.date_range("2020-03-28", periods=3, tz="Europe/Oslo", name="day")


@pytest.fixture
def path(tmp_path):
    bnp.save(tmp_path / "fit.nc", *surface_fit())
    return tmp_path / "fit.nc"


@contextmanager
def edited(path):
    """The file, which afterwards has the checksum of its new content."""
    with h5netcdf.File(path, "r+") as file:
        yield file
    files.write(path, memoryview(path.read_bytes()))


def test_everything_comes_back(path):
    (model, idata), (loaded, trace) = surface_fit(), bnp.load(path)
    xr.testing.assert_identical(trace, idata)
    pd.testing.assert_frame_equal(loaded.table, model.table, check_exact=True)
    np.testing.assert_equal(vars(loaded.spec), vars(model.spec))
    xr.testing.assert_identical(
        *(
            bnp.predict(m, i, model.table, random_seed=0)
            for m, i in [(model, idata), (loaded, trace)]
        )
    )
    with az.from_netcdf(path) as opened:
        pd.testing.assert_frame_equal(az.summary(opened), az.summary(idata))
    bnp.save(path, loaded, trace)
    xr.testing.assert_identical(bnp.load(path)[1], idata)


def test_a_new_process_predicts_the_same_and_a_killed_write_harms_nothing(tmp_path):
    (model, idata), new = index_fit(), {"a": [0.5, -3], "b": [1.0, 0], "school": ["p", "new"]}
    bnp.save(tmp_path / "fit.nc", model, idata)
    before = (tmp_path / "fit.nc").read_bytes()
    script = f"""
import os, sys, bnpreg
assert not {{"matplotlib.pyplot", "arviz_plots"}} & set(sys.modules)
model, idata = bnpreg.load("fit.nc")
bnpreg.predict(model, idata, {new}, random_seed=0).to_netcdf("predicted.nc")
os.fsync = lambda _: os._exit(9)
bnpreg.save("fit.nc", model, idata.isel(draw=[0]))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    predicted = xr.load_dataset(tmp_path / "predicted.nc")
    xr.testing.assert_equal(predicted, bnp.predict(model, idata, new, random_seed=0))
    assert (tmp_path / "fit.nc").read_bytes() == before
    if sys.platform == "linux":
        assert {file.name for file in tmp_path.iterdir()} == {"fit.nc", "predicted.nc"}


@pytest.mark.parametrize("labels", [[30, 10, 20], [True, False, True], [1, "1st", "é/ü"]])
def test_group_labels_and_added_groups_come_back(labels, tmp_path):
    table = pupils(30).assign(school=labels * 10)
    table.index = pd.MultiIndex.from_product([range(10), ["x", "y", "z"]], names=["class", None])
    model = index_model(table)
    idata = sample(model, 10)
    idata["predictions"] = bnp.predict(model, idata, table)
    bnp.save(tmp_path / "fit.nc", model, idata)
    loaded, trace = bnp.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(trace, idata)
    pd.testing.assert_frame_equal(loaded.table, model.table, check_exact=True)
    assert repr(loaded.spec.schema) == repr(model.spec.schema)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(9, 0, -3, name=0),
        pd.Index([2**63 + 1, 1, 1], dtype="uint64"),
        pd.Index([0.1, np.nan, np.inf]),
        pd.Index([1, None], dtype="Int64"),
        pd.Index(["a\0", "", None, "é"]),
        pd.Index([1, "1", True, (2, "b"), datetime.date(2020, 1, 2)], name=("a", "b")),
        DAYS,
        DAYS.tz_localize(None).to_period("D"),
        DAYS - DAYS[0],
        pd.CategoricalIndex(pd.cut([1, 5, 9], 4)),
        pd.MultiIndex.from_arrays([DAYS, ["x", "y", "x"]]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_index_comes_back(index):
    restored = decode_index(json.loads(json.dumps(encode_index(index))))
    pd.testing.assert_series_equal(pd.Series(0, restored), pd.Series(0, index), check_freq=False)


def test_constants_are_read_and_not_recomputed(path):
    with edited(path) as file:
        file["bnpreg/constants"][-1] = 123.0
    *_, last = bnp.load(path)[0].spec.constants.values()
    assert last.flat[-1] == 123


def test_a_failed_write_leaves_the_earlier_file_alone(path):
    (model, idata), before = surface_fit(), path.read_bytes()
    idata = idata.copy()
    idata["notes"] = xr.Dataset(attrs={"owner": object()})
    with pytest.raises(TypeError, match="no native HDF5"):
        bnp.save(path, model, idata)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated, damaged or not a NetCDF-4 file"):
        bnp.load(path)


def test_foreign_and_newer_files_are_refused(path):
    with edited(path) as file:
        file["bnpreg"].attrs["format_version"] = 4
    with pytest.raises(ValueError, match=r"newer format 4.*Upgrade"):
        bnp.load(path)
    surface_fit()[1].to_netcdf(path)
    with pytest.raises(ValueError, match=r"not written by bnpreg\.save"):
        bnp.load(path)


def test_a_prior_family_must_be_a_distribution(path):
    with edited(path) as file:
        attrs = file["bnpreg"].attrs
        attrs["spec"] = attrs["spec"].replace("LogNormal", "sample")
    with pytest.raises(ValueError, match=r"damaged.*sample"):
        bnp.load(path)


def test_other_models_and_other_traces_are_refused(tmp_path):
    (model, idata), path = index_fit(), tmp_path / "fit.nc"
    with index_model(pupils()) as penalised:
        pm.Potential("penalty", -penalised["group_sd"])
    with index_model(pupils()) as moved:
        pm.set_data({"x": moved["x"].get_value() + 1})
    for other, trace, message in [
        (penalised, idata, r"gained \['penalty'\]"),
        (moved, idata, r"\['x'\] differ .* pm.set_data"),
        (index_model(pupils(seed=1)), idata, "sampled on other data"),
        (index_model(pupils(), priors={"group_sd": 1}), idata, r"\['group_sd'\], which the model"),
        (model, surface_fit()[1], "trace lacks"),
    ]:
        with pytest.raises(ValueError, match=message):
            bnp.save(path, other, trace)
    assert not path.exists()


@pytest.mark.parametrize("share", [0.001, 0.3, 0.6, 0.95])
def test_one_changed_bit_is_refused(path, share):
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 4
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        bnp.load(path)


def test_a_full_disk_raises_and_harms_nothing(path):
    resource, before = pytest.importorskip("resource"), path.read_bytes()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            bnp.save(path, *surface_fit())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_system_without_unnamed_files_saves_too(path, monkeypatch):
    monkeypatch.delattr("os.O_TMPFILE", raising=False)
    bnp.save(path, *surface_fit())
    xr.testing.assert_identical(bnp.load(path)[1], surface_fit()[1])
    assert list(path.parent.iterdir()) == [path]


def test_a_fit_opens_where_it_could_not_be_sampled(path, monkeypatch):
    monkeypatch.setattr(limits, "available_bytes", lambda: 100)
    model, idata = bnp.load(path)
    bnp.save(path, model, idata)
    with pytest.raises(MemoryError):
        model.spec.refit(model.table)
