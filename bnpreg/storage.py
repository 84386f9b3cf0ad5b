"""One NetCDF file for a model and its trace.

The trace's groups are stored as ArviZ stores them. The group "bnpreg" adds the table and the
constants as numbers, and in its attributes the format's version and the rest of the spec as JSON.
Of a hand-written model it has the data alone. A checksum of all of it ends the file.
"""

import io
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg import files, migration, rebuilding
from bnpreg.labels import decode_index, decode_label, encode_index, encode_label
from bnpreg.models.data.schema import Schema
from bnpreg.models.spec import Regression, Spec
from bnpreg.provenance import posterior_of, refuse_altered

FORMAT_VERSION = 3
GROUP = "bnpreg"
AS_JSON = "bnpreg_json"  # marks a variable whose elements are stored as JSON text
BY_HAND = "Keep the code that builds it, and save the trace with idata.to_netcdf(path)."


def _encode_model(model: Regression) -> xr.Dataset:
    spec, table = model.spec, model.table
    columns, numbers = [], []
    for name, column in table.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = encode_index(column.cat.categories)
            columns.append({"name": name, "levels": levels, "ordered": column.cat.ordered})
            numbers.append(column.cat.codes.to_numpy(float))
        else:
            columns.append({"name": name, "boolean": column.dtype == bool})
            numbers.append(column.to_numpy(float))
    fields = {
        "builder": spec.builder,
        "schema": spec.schema.to_dict(),
        "options": spec.options,
        "priors": spec.priors,
        "constants": {name: value.shape for name, value in spec.constants.items()},
        "columns": columns,
    }
    constants = np.concatenate([value.ravel() for value in spec.constants.values()])
    return xr.Dataset(
        {"table": (("column", "table_row"), np.stack(numbers)), "constants": ("entry", constants)},
        attrs={
            "spec": json.dumps(fields),
            "index": json.dumps(encode_index(table.index)),
        },
    )


def _decode_model(stored: xr.Dataset, version: int) -> Regression:
    fields, columns = json.loads(stored.attrs["spec"]), dict[str, Any]()
    for column, values in zip(fields["columns"], stored["table"].values, strict=True):
        if "levels" in column:
            levels = decode_index(column["levels"])
            values = pd.Categorical.from_codes(values.astype(int), levels, column["ordered"])
        columns[column["name"]] = values == 1 if column.get("boolean") else values
    table = pd.DataFrame(columns).set_axis(decode_index(json.loads(stored.attrs["index"])))

    shapes = fields["constants"]
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = zip(shapes, np.split(stored["constants"].values, ends[:-1]), strict=True)
    constants = {name: part.reshape(shapes[name]) for name, part in parts}
    schema = Schema.from_dict(fields["schema"])
    spec = Spec(fields["builder"], schema, fields["options"], fields["priors"], constants)
    return (migration.spec_of_format_1(spec) if version == 1 else spec).build(table)


def _to_text(variable: xr.Variable) -> xr.Variable:
    """NetCDF has no type for Python objects, such as the tuples that label a MultiIndex's rows."""
    if isinstance(variable.dtype, np.dtype) and variable.dtype != object:
        return variable
    labels = pd.Series(variable.data.ravel()).tolist()
    if all(isinstance(label, str) for label in labels):
        return variable
    text = np.reshape([json.dumps(encode_label(label)) for label in labels], variable.shape)
    return xr.Variable(variable.dims, text, variable.attrs | {AS_JSON: 1})


def _from_text(variable: xr.Variable) -> xr.Variable:
    if AS_JSON not in variable.attrs:
        return variable
    labels = np.fromiter((decode_label(json.loads(t)) for t in variable.values.flat), object)
    attrs = {key: value for key, value in variable.attrs.items() if key != AS_JSON}
    return xr.Variable(variable.dims, labels.reshape(variable.shape), attrs)


def _converted(tree: xr.DataTree, convert: Callable[[xr.Variable], xr.Variable]) -> xr.DataTree:
    return xr.DataTree.from_dict(
        {
            path: xr.Dataset(
                {name: convert(array.variable) for name, array in group.data_vars.items()},
                {name: convert(array.variable) for name, array in group.coords.items()},
                group.attrs,
            ).drop_encoding()
            for path, group in tree.to_dict().items()
        }
    )


def save(path: str | os.PathLike, model: pm.Model, idata: xr.DataTree) -> None:
    """Write a model, with its training data, and every group of its trace to one file.

    A hand-written model's code is not stored: keep it in a function, for `load`. ArviZ opens the
    file too. If the write fails, an earlier file at `path` stays as it was.
    """
    if isinstance(model, Regression):
        refuse_altered(model, BY_HAND)
    posterior, tree = posterior_of(model, idata, whole=True), _converted(idata, _to_text)
    stored = (
        _encode_model(model)
        if isinstance(model, Regression)
        else rebuilding.encode(model, posterior)
    )
    tree[GROUP] = stored.assign_attrs(format_version=FORMAT_VERSION)

    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in. Create it first.")
    # HDF5 does not survive a failed write, so it writes to memory.
    files.write(path, tree.to_netcdf(engine="h5netcdf"))


def load(
    path: str | os.PathLike, build: rebuilding.Rebuild | None = None
) -> tuple[Any, xr.DataTree]:
    """The model and the trace that `save` wrote. No code from the file is run.

    A hand-written model needs `build`, a function that returns it. If that has a parameter, it is
    given the saved mapping from the names of the model's `pm.Data`, and of its observed variables,
    to their values. A model with other data, priors or likelihood than the saved one is refused.
    """
    path = Path(path).expanduser()
    content = path.read_bytes()
    damaged = ValueError(
        f"{path} is truncated, damaged or not a NetCDF-4 file. Copy or save it again."
    )
    if (sound := files.checksum_holds(memoryview(content))) is False:
        raise damaged
    try:
        tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise damaged from error
    version = tree[GROUP].attrs.get("format_version") if GROUP in tree.children else None
    if not isinstance(version, int | np.integer):
        raise ValueError(
            f"{path} was not written by bnpreg.save and holds no model. "
            "Open a plain trace with arviz.from_netcdf."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format {version}, and this bnpreg reads up to "
            f"{FORMAT_VERSION}. Upgrade bnpreg."
        )
    if version > 1 and not sound:
        raise damaged
    stored, idata = (
        tree.children[GROUP].to_dataset(),
        _converted(tree.drop_nodes(GROUP), _from_text),
    )
    if "written" in stored.attrs:
        if build is None:
            raise ValueError(
                f"{path} holds a hand-written model's trace and data, and none of its code. "
                "Pass the function that builds the model: load(path, build=function)."
            )
        return rebuilding.rebuilt(stored, idata, build), idata
    if build is not None:
        raise ValueError(f"{path} holds a builder's model, which needs no build=. Leave it out.")
    try:
        model = _decode_model(stored, int(version))
        if version == 1:
            idata = migration.trace_of_format_1(model, idata)
        if version < FORMAT_VERSION:
            idata = migration.restamped(model, idata)
        posterior_of(model, idata)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Copy or save it again.") from error
    return model, idata
