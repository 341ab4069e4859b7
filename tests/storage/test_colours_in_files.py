"""Gauge files of SU(N). N comes from the file."""

import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from l2hmc import lattice
from l2hmc.errors import ConfigError, StorageError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.groups import GROUPS
from l2hmc.groups.sun import SUN
from l2hmc.storage.gauge.field import COLOURS
from support import random_point

SHAPE = (4, 2, 3, 2)


def links_of(colours):
    return lattice.flow(random_point(GROUPS[f"SU{colours}"], 1, SHAPE)[0], 0.5)[0]


def nersc(links, datatype, rows=None):
    """Written without our writer, and without a checksum."""
    extents = "".join(f"DIMENSION_{n} = {SHAPE[n % 4]}\n" for n in (1, 2, 3, 4))
    data = links[[1, 2, 3, 0], ..., :rows, :].transpose(1, 4, 3, 2, 0, 5, 6).astype(">c16")
    return f"BEGIN_HEADER\nDATATYPE = {datatype}\n{extents}END_HEADER\n".encode() + data.tobytes()


def read(content):
    Path("file").write_bytes(content)
    return read_gauge("file")


def test_the_files_hold_every_group_that_there_is():
    assert ["U1", *(f"SU{colours}" for colours in COLOURS)] == list(GROUPS)


@pytest.mark.parametrize("colours", [2, 4, 5])
@pytest.mark.parametrize("suffix", ["nersc", "ildg", "scidac", "h5"])
def test_written_files_read_back(colours, suffix):
    for links in (links_of(colours), links_of(colours).astype(np.complex64)):
        write_gauge(f"a.{suffix}", links, beta=3.0)
        stored = read_gauge(f"a.{suffix}")
        assert_array_equal(stored.links, links)
        assert (stored.group, stored.notices, stored.metadata["beta"]) == (f"SU{colours}", [], 3)
        assert stored.plaqs == pytest.approx(lattice.measure(links[None], 0).plaqs[0], abs=1e-6)
        assert stored.link_trace == pytest.approx(
            np.einsum("...ii", links).real.mean() / colours, abs=1e-6
        )
    content = Path(f"a.{suffix}").read_bytes()
    assert suffix == "h5" or f"4D_SU{colours}_GAUGE_{colours}x{colours}".encode() in content
    assert not any(word in content for word in (b"SU3", b"su3", b"F3_", b">3</colors"))


@pytest.mark.parametrize("colours", [2, 4, 5])
def test_other_codes_files(colours):
    links = links_of(colours)
    header = struct.pack(">5id", colours, *SHAPE, lattice.measure(links[None], 0).plaqs[0])
    assert_array_equal(
        read(header + np.moveaxis(links, 0, 4).astype(">c16").tobytes()).links, links
    )
    assert_allclose(read(nersc(links, f"4D_SU{colours}_GAUGE", -1)).links, links, atol=1e-14)
    write_gauge("a.ildg", links)
    ildg = Path("a.ildg").read_bytes().replace(b"su%dgauge" % colours, b"su3gauge")
    for stored in map(read, (nersc(links, "4D_SU3_GAUGE_3x3"), ildg)):
        assert_array_equal(stored.links, links)
        assert f"says SU(3), but it holds SU({colours})" in stored.notices[0]


@pytest.mark.parametrize("rows", [None, -1])
@pytest.mark.parametrize("colours", [4, 5])
def test_the_sign_of_quarks_is_removed_only_where_it_is_not_in_the_group(colours, rows):
    signed = (links := links_of(colours)).copy()
    signed[0, -1] *= -1
    datatype = f"4D_SU{colours}_GAUGE" + f"_{colours}x{colours}" * (not rows)
    assert_allclose(
        read(nersc(signed, datatype, rows)).links, links if colours % 2 else signed, atol=1e-14
    )


def test_other_groups_and_other_determinants_are_refused():
    for content in (nersc(links_of(2), "4D_SU9_GAUGE"), struct.pack(">5id", 12, *SHAPE, 0.5)):
        with pytest.raises(StorageError, match="colours, not 2 to 8"):
            read(content)
    with pytest.raises(ConfigError, match="9 colours"):
        write_gauge("a.h5", random_point(SUN(9), 1, SHAPE)[0])
    with pytest.raises(ConfigError, match="determinant 1"):
        write_gauge("a.h5", np.exp(0.01j) * links_of(4))


@given(st.sampled_from(["nersc", "ildg"]), st.integers(0, 2500), st.sampled_from(b"0123456789x "))
def test_a_damaged_header_is_refused_or_changes_no_link(suffix, place, byte):
    write_gauge(f"a.{suffix}", links := random_point(GROUPS["SU2"], 1, SHAPE)[0][0])
    content = bytearray(Path(f"a.{suffix}").read_bytes())
    content[place] = byte
    try:
        assert_array_equal(read(content).links, links)
    except StorageError as error:
        assert str(error).startswith("file: ")
