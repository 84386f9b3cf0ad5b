"""Fits in older formats, each with its predictions for its own rows, open and predict alike."""

from pathlib import Path

import h5py
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bnpreg as bnp
from bnpreg.models.dirichlet import log_weights

pytestmark = pytest.mark.usefixtures("interpreted")
FOLDER = Path(__file__).parent / "data" / "format_1"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.nc")), ids=lambda path: path.stem)
def test_it_predicts_what_it_did_and_can_be_sampled_and_saved(path, tmp_path):
    (model, idata), old = bnp.load(path), xr.load_datatree(path)
    assert set(idata.children) == set(old.children) - {"bnpreg"}
    assert set(old["posterior"]) <= set(idata["posterior"])
    new, saved = bnp.predict(model, idata, model.table), old["predictions"]
    np.testing.assert_allclose(new["log_density"], saved["log_density"], rtol=1e-9, atol=1e-14)
    expected = (
        saved["probability"] @ saved["class"] if "ordinal" in path.stem else saved["expected"]
    )
    np.testing.assert_allclose(new["expected"], expected, rtol=1e-9)

    bnp.save(tmp_path / "fit.nc", model, idata)
    loaded, trace = bnp.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(trace, idata)
    again = pm.sample(3, tune=3, chains=1, model=loaded, quiet=True, bnpreg={"sweeps": 1})
    assert set(again["posterior"]) == set(idata["posterior"])
    assert np.isfinite(bnp.lpds(model, again, model.table))


def test_names_whose_meaning_changed_are_migrated():
    path = FOLDER / "surface_two_dp.nc"
    (model, idata), old = bnp.load(path), xr.load_datatree(path)["posterior"]
    new = idata["posterior"]
    np.testing.assert_array_equal(new["y_scale"], old["y_variance"])
    np.testing.assert_array_equal(new["group_1_base_sd"], old["group_1_sd"])
    atom = (np.exp(log_weights(old["y_sticks"].values, np)) * old["y_variances"].values).sum(-1)
    np.testing.assert_allclose(new["y_variance"], old["y_variance"] * atom[..., None, None])
    weights = np.exp(log_weights(old["group_1_sticks"].values[0, 0], np))
    weights *= np.isin(np.arange(len(weights)), old["group_1_label"][0, 0])
    variance = np.cov(old["group_1_atoms"][0, 0], aweights=weights, ddof=0)
    assert new["group_1_sd"][0, 0] == pytest.approx(np.sqrt(variance))
    np.testing.assert_array_equal(idata["constant_data"]["x"][:, 0], model.table["age"])


def test_the_event_stays_the_one_that_was_fitted():
    assert bnp.load(FOLDER / "index_binary.nc")[0].spec.schema.levels == ("Yes", "no")


def test_zeros_in_place_of_draws_are_refused(tmp_path):
    (path := tmp_path / "fit.nc").write_bytes((FOLDER / "index_skew.nc").read_bytes())
    with h5py.File(path, "r+") as file:
        file["posterior/link_coefficients"][1, 3] = 0
    with pytest.raises(ValueError, match=r"damaged.*link_coefficients holds zeros"):
        bnp.load(path)


@pytest.mark.parametrize("name", ["index", "surface"])
def test_a_file_of_format_2_opens_whole_and_predicts_what_it_did(name, tmp_path):
    path = FOLDER.with_name("format_2") / f"{name}.nc"
    (model, idata), old = bnp.load(path), xr.load_datatree(path)
    xr.testing.assert_equal(idata["posterior"], old["posterior"])
    new = bnp.predict(model, idata, model.table)
    for quantity in ("expected", "log_density"):
        np.testing.assert_allclose(new[quantity], old["predictions"][quantity], rtol=1e-9)
    bnp.save(tmp_path / "fit.nc", model, idata)
    xr.testing.assert_identical(bnp.load(tmp_path / "fit.nc")[1], idata)
