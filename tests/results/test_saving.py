import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import kelley as kl
from kelley.graph.record import FORMAT_VERSION, RECORD, decode_record, encode_record
from tests.fixtures import make

pytestmark = pytest.mark.xdist_group("true_score")


@cache
def fitted():
    return make.small_fit("replicated")


def assert_same_tables(found, expected):
    for result, table in expected.items():
        pair = (pd.DataFrame(**x) for x in (found[result], table))
        pd.testing.assert_frame_equal(*pair, rtol=1e-5, atol=1e-7, obj=result)


def test_every_case_has_a_saved_fit_in_the_current_format():
    saved = {path.stem for path in make.FOLDER.glob("*.nc")}
    assert saved == set(make.NAMES), "Run `python -m tests.fixtures.make`."


@pytest.mark.parametrize(
    "path", sorted(make.ROOT.rglob("*.nc")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_fits_saved_by_an_earlier_version_give_the_same_tables(path):
    name = path.stem
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_same_tables(make.tables(name, kl.load(path)), expected)


def test_a_fit_reopens_in_a_fresh_process(tmp_path):
    kl.save(fitted(), tmp_path / "fit.nc")
    script = (
        "import json, sys, kelley as kl\n"
        "from tests.fixtures.make import tables\n"
        "print(json.dumps(tables('replicated', kl.load(sys.argv[1]))))"
    )
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / "fit.nc"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert_same_tables(json.loads(printed), make.tables("replicated", fitted()))


def test_plain_netcdf_works_both_ways_and_a_loaded_file_can_be_replaced(tmp_path):
    path = tmp_path / "fit.nc"
    fitted().to_netcdf(path)
    kl.save(kl.load(path).isel(draw=slice(5)), str(path))
    with xr.open_datatree(path) as opened:
        assert opened.equals(fitted().isel(draw=slice(5)))
        assert decode_record(opened.constant_data[RECORD])["format"] == FORMAT_VERSION
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path, unsavable = tmp_path / "fit.nc", fitted().copy()
    kl.save(fitted(), path)
    unsavable.posterior.attrs["note"] = {"not": "netCDF"}
    with pytest.raises(TypeError, match="HDF5"):
        kl.save(unsavable, path)
    assert kl.load(path).equals(fitted())
    assert list(tmp_path.iterdir()) == [path]


def test_newer_foreign_and_damaged_files_are_refused(tmp_path):
    newer, data = fitted().copy(), fitted().constant_data.to_dataset()
    record = encode_record(decode_record(data[RECORD]) | {"format": FORMAT_VERSION + 1})
    newer["constant_data"] = data.assign({RECORD: ("bytes", record)})
    newer.to_netcdf(tmp_path / "newer.nc")
    xr.Dataset({"rain": ("day", [1.0])}).to_netcdf(tmp_path / "weather.nc")
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:9000])
    for name, message in {
        "newer.nc": f"format version {FORMAT_VERSION + 1}.*Upgrade kelley",
        "weather.nc": "not the fit of a kelley model",
        "table.csv": "not a netCDF-4 file",
        "cut.nc": "is damaged",
    }.items():
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            kl.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        kl.load(tmp_path / "absent.nc")
    with pytest.raises(FileNotFoundError, match="no folder"):
        kl.save(fitted(), tmp_path / "absent" / "fit.nc")
    with pytest.raises(TypeError, match="must be the DataTree"):
        kl.save("fit.nc", fitted())
