import json
import re
import struct
import tracemalloc
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from l2hmc.errors import ConfigError, StorageError
from l2hmc.gauge import read_gauge, write_gauge
from l2hmc.lattice import flow, measure
from support import GAUGE_FILES, needs_gauge_files, phase_point, su3_point, walk

LINKS = su3_point(1, (5, 2, 3, 4))[0][0]
METADATA = {"action": "wilson <&>", "beta": 5.7, "c1": 0.0, "trajectory": 40}


def nersc(links=LINKS, dtype=">c16", rows=3, newline="\n", **changes):
    """A file made here, independently of the product's writer."""
    data = links[[1, 2, 3, 0]].transpose(1, 4, 3, 2, 0, 5, 6)[..., :rows, :].astype(dtype).tobytes()
    t, *space = links.shape[1:5]
    header = {
        "DATATYPE": "4D_SU3_GAUGE" + "_3x3" * (rows == 3),
        **{f"DIMENSION_{n}": extent for n, extent in enumerate([*space, t], 1)},
        "CHECKSUM": f"{int(np.frombuffer(data, dtype[0] + 'u4').sum()) % 2**32:x}",
        "PLAQUETTE": measure(LINKS[None], 0).plaqs[0],
        "FLOATING_POINT": f"IEEE{4 * int(dtype[2:])}{'BIG' if dtype[0] == '>' else 'LITTLE'}",
    } | changes
    lines = [f"{key}  =  {value} " for key, value in header.items() if value is not None]
    return newline.join(["BEGIN_HEADER", *lines[::-1], "END_HEADER", ""]).encode() + data


def lime_records(raw):
    records, at = [], 0
    while at < len(raw):
        length, name = struct.unpack_from(">Q128s", raw, at + 8)
        end = at + 144 + length + -length % 8
        records.append((name.rstrip(b"\0").decode(), raw[at:end]))
        at = end
    return dict(records)


def written(suffix, links=LINKS):
    write_gauge(f"made{suffix}", links, **METADATA)
    return Path(f"made{suffix}").read_bytes()


def read(raw, **options):
    Path("a [file].txt").write_bytes(raw)
    return read_gauge("a [file].txt", **options)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize("suffix", [".nersc", ".ildg", ".scidac", ".h5"])
def test_round_trips_are_exact(suffix, dtype):
    stored = read(written(suffix, LINKS.astype(dtype)))
    assert stored.links.dtype == dtype and np.array_equal(stored.links, LINKS.astype(dtype))
    assert (stored.format, stored.metadata, stored.notices) == (suffix[1:], METADATA, [])
    assert stored.plaqs == pytest.approx(measure(LINKS[None], 0).plaqs[0], abs=1e-7)


def test_written_files_carry_what_other_readers_need():
    header, data = written(".nersc").split(b"END_HEADER\n")
    assert data == nersc().split(b"END_HEADER\n")[1]
    for key in ("CHECKSUM", "PLAQUETTE", "LINK_TRACE", "SEQUENCE_NUMBER = 40", "DIMENSION_4 = 5"):
        assert f"\n{key}".encode() in header
    records = lime_records(written(".ildg"))
    assert records["ildg-binary-data"][144:] == data
    assert list(records)[-5:] == [
        "ildg-format",
        "ildg-data-lfn",
        "grid-format",
        "ildg-binary-data",
        "scidac-checksum",
    ]
    raw = written(".ildg")
    flags = [raw[found.start() + 6] for found in re.finditer(rb"\x45\x67\x89\xab\0\x01", raw)]
    assert flags == [0x80, 0x40, 0x80, *[0] * 7, 0x40]
    own, grid = (
        ElementTree.fromstring(records[name][144:].rstrip(b"\0"))
        for name in ("scidac-record-xml", "grid-format")
    )
    assert own.tag == "usqcdInfo" and [a.tag for a in own] == ["version", "plaq", "linktr", "info"]
    assert [int(a.text) for a in grid.find("dimension")] == [*LINKS.shape[2:5], LINKS.shape[1]]
    assert float(grid.find("plaquette").text) == pytest.approx(float(own.find("plaq").text))


def test_u1_goes_only_into_hdf5():
    links = phase_point(1)[0]
    assert np.array_equal(read(written(".h5", links)).links, links[0])
    for name, array, said in [
        ("u.nersc", links, "only SU"),
        ("u.milc", LINKS, "suffix"),
        ("u.ildg", 2 * LINKS, "not unitary"),
        ("u.h5", np.stack([LINKS, LINKS]), "links are complex"),
    ]:
        with pytest.raises(ConfigError, match=said):
            write_gauge(name, array)
        assert not Path(name).exists()


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("dtype", [">c8", "<c8", ">c16", "<c16"])
def test_harmless_irregularities_of_nersc(dtype, rows):
    bare = f"IEEE{4 * int(dtype[2:])}"
    for changes in [
        {},
        {"newline": "\r\n", "NOTE": "a=b = c", "BETA": "unknown"},
        {"FLOATING_POINT": None},
        {"FLOATING_POINT": bare},
        {"FLOATING_POINT": bare, "CHECKSUM": "unknown"},
        {"FLOATING_POINT": bare + ("SMALL" if dtype[0] == "<" else "BIG"), "PLAQUETTE": None},
    ]:
        stored = read(nersc(LINKS, dtype, rows, **changes))
        assert_allclose(stored.links, LINKS, atol=2e-7)
        assert bool(stored.notices) == ("CHECKSUM" in changes)


def test_lime_records_in_any_order_and_alone():
    records = lime_records(written(".ildg"))
    assert np.array_equal(read(b"".join(reversed(records.values()))).links, LINKS)
    bare = records["ildg-binary-data"]
    with pytest.raises(StorageError, match="--latvolume"):
        read(bare)
    assert np.array_equal(read(bare, latvolume=(5, 2, 3, 4)).links, LINKS)
    # In single precision this has the size of 2^4 in double precision.
    twice = su3_point(1, (4, 2, 2, 2))[0].astype(np.complex64)
    with pytest.raises(StorageError, match="--latvolume"):
        read(lime_records(written(".ildg", twice))["ildg-binary-data"])
    cube = read(lime_records(written(".ildg", twice[:, :, :2]))["ildg-binary-data"])
    assert "2^4 in 32 bits" in cube.notices[0]


def lime(**records):
    """A LIME file made here. An underscore in a record's name stands for a hyphen."""
    raw = b""
    for name, payload in records.items():
        payload = payload.encode() + b"\0" if isinstance(payload, str) else payload
        raw += struct.pack(
            ">IHHQ128s", 0x456789AB, 1, 0, len(payload), name.replace("_", "-").encode()
        )
        raw += payload + bytes(-len(payload) % 8)
    return raw


# It has as many sites as 4^4.
OBLONG = su3_point(1, (8, 4, 4, 2))[0][0]
PLAQUETTE = measure(OBLONG[None], 0).plaqs[0]
DATA = nersc(OBLONG).split(b"END_HEADER\n")[1]
FORMAT = "<precision>64</precision><lx>4</lx><ly>4</ly><lz>2</lz><lt>8</lt>"
SCIDAC = {
    "scidac_private_file_xml": "<dims>4 4 2 8 </dims><volfmt>0</volfmt>",
    "scidac_private_record_xml": "<datatype>Lattice<ColorMatrix></datatype><precision>D</precision>"
    "<colors>3</colors><typesize>144</typesize><datacount>4</datacount>",
}
XLF = f"plaquette = {PLAQUETTE:.12f}\n trajectory nr = 70\n beta = 5.800000, kappa = 0.1\n"


def hirep(colours=3, plaquette=PLAQUETTE):
    data = np.moveaxis(OBLONG, 0, 4).astype(">c16").tobytes()
    return struct.pack(">5id", colours, 8, 4, 4, 2, plaquette) + data


KINDS = {
    "scidac": lambda: lime(**SCIDAC, scidac_binary_data=DATA),
    "scidac around ildg": lambda: lime(**SCIDAC, ildg_binary_data=DATA),
    "grid": lambda: lime(
        grid_format=f"<dimension>{''.join(f' <elem>{n}</elem>' for n in (4, 4, 2, 8))}</dimension>",
        ildg_binary_data=DATA,
    ),
    "no field": lambda: lime(ildg_format=FORMAT, ildg_binary_data=DATA),
    "two rows": lambda: lime(
        ildg_format=FORMAT + "<rows>2</rows>",
        ildg_binary_data=nersc(OBLONG, rows=2).split(b"END_HEADER\n")[1],
    ),
    "tmlqcd": lambda: lime(xlf_info=XLF, ildg_format=FORMAT, ildg_binary_data=DATA),
    "hirep": hirep,
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_files_of_other_codes(kind):
    stored = read(KINDS[kind]())
    assert_allclose(stored.links, OBLONG, atol=1e-14)
    assert not stored.notices
    assert stored.metadata == ({"beta": 5.8, "trajectory": 70} if kind == "tmlqcd" else {})


def test_extents_are_never_guessed_against_a_record():
    other = SCIDAC | {"scidac_private_file_xml": "<dims>4 4 4 4</dims>"}
    for raw, said in [
        (lime(xlf_info=XLF, ildg_binary_data=DATA), "its extents are other ones"),
        (lime(**other, ildg_format=FORMAT, ildg_binary_data=DATA), "records disagree"),
        (lime(scidac_private_file_xml="<dims>4 4</dims>", ildg_binary_data=DATA), "<dims>"),
        (KINDS["scidac"]().replace(b"<volfmt>0", b"<volfmt>2"), "in several files"),
        (
            KINDS["scidac"]().replace(b"<datacount>4", b"<datacount>1"),
            "another gauge group or field",
        ),
        (hirep(colours=9), "9 colours"),
        (hirep(plaquette=0.5), "plaquette 0.5"),
    ]:
        with pytest.raises(StorageError, match=said):
            read(raw)
    assert read(lime(xlf_info=XLF, ildg_binary_data=DATA), latvolume=(8, 4, 4, 2)).plaqs
    assert "states the extents" in read(KINDS["scidac"](), latvolume=(4, 4, 4, 4)).notices[0]


def test_open_boundaries_are_named_and_start_no_periodic_run(make):
    links = LINKS.copy()
    links[0, -1] = 0
    stored = read(nersc(links, PLAQUETTE=None))
    assert stored.boundary == "open"
    with pytest.raises(ConfigError, match="open boundaries"):
        make("dynamics.group=SU3", "dynamics.latvolume=[5,2,3,4]", "start=a [file].txt")
    write_gauge("copy.nersc", LINKS, boundary="open")
    assert np.array_equal(read_gauge("copy.nersc").links, links)
    links[0, -1, 0] = LINKS[0, -1, 0]
    with pytest.raises(StorageError, match="not unitary"):
        read(nersc(links, PLAQUETTE=None))


@pytest.mark.parametrize("kind", ["scidac", "tmlqcd", "hirep"])
@given(
    st.lists(st.tuples(st.integers(0, 30) | st.integers(0, 800), st.integers(0, 255)), max_size=4)
)
def test_fuzzed_files_of_other_codes_are_read_or_cleanly_refused(kind, edits):
    fuzz(KINDS[kind](), edits, 0)


def flipped(raw, at, bit=0):
    return raw[:at] + bytes([raw[at] ^ 1 << bit]) + raw[at + 1 :]


@pytest.mark.parametrize(
    ("damaged", "said"),
    [
        (lambda: flipped(nersc(), 4000), "checksum"),
        (lambda: flipped(written(".ildg"), 4000), "checksum"),
        (lambda: flipped(written(".h5"), 40000), "checksum"),
        (lambda: nersc(PLAQUETTE=0.5), "plaquette 0.5"),
        (lambda: nersc(LINK_TRACE=0.5), "link trace 0.5"),
        (lambda: nersc(DATATYPE="4D_SO3_GAUGE"), "another gauge group"),
        (lambda: written(".ildg").replace(b"su3gauge", b"sp4gauge"), "another gauge group"),
        (lambda: nersc(1.01 * LINKS), "not unitary"),
        (lambda: nersc(1j * LINKS), "determinant 1"),
        (lambda: nersc(np.nan * LINKS), "not unitary"),
        (lambda: nersc()[:-8], "expected 69120 bytes of links, found 69112"),
        (lambda: written(".ildg")[:5000], r"expected 69120 bytes.*found \d+"),
        (lambda: nersc(DIMENSION_1=4000, DIMENSION_2=4000), "expected 184320000000 bytes"),
        (lambda: nersc(DIMENSION_3=None), "lacks DIMENSION_3"),
        (lambda: b"", "no NERSC"),
    ],
)
def test_damage_is_named(damaged, said):
    with pytest.raises(StorageError, match=re.escape("a [file].txt") + ".*" + said):
        read(damaged())


def fuzz(raw, edits, cut):
    damaged = bytearray(raw)
    for at, value in edits:
        damaged[at % min(len(raw), 2600)] = value
    try:
        stored = read(bytes(damaged[: len(raw) - cut % len(raw)]))
    except StorageError as error:
        assert "a [file].txt" in str(error)
    else:
        assert np.isfinite(stored.plaqs) and stored.links.size == read(raw).links.size


edits = st.lists(
    st.tuples(st.integers(0, 99) | st.integers(0, 2600), st.integers(0, 255)), max_size=4
)
cuts = st.just(0) | st.integers(0, 10**6)


@pytest.mark.parametrize("suffix", [".nersc", ".ildg", ".scidac", ".h5"])
@settings(max_examples=150)
@given(edits, cuts)
@pytest.mark.slow
def test_fuzzed_files_are_read_or_cleanly_refused(suffix, edits, cut):
    fuzz(written(suffix, LINKS[:, :2, :, :1, :2]), edits, cut)


@needs_gauge_files
@pytest.mark.parametrize(
    "name", ["milc-l4444.milc", "beta6-l4444.openqcd", "latticeqcdjl-l4444.ildg"]
)
@settings(max_examples=100)
@given(edits, cuts)
def test_fuzzed_real_files_are_read_or_cleanly_refused(name, edits, cut):
    fuzz((GAUGE_FILES / name).read_bytes(), edits, cut)


@needs_gauge_files
def test_real_twins_agree_and_real_files_notice_a_flipped_bit():
    for stem, suffix in (("milc-l4444", "milc"), ("toolbox-l8t4", "nersc")):
        first, second = (read_gauge(GAUGE_FILES / f"{stem}.{s}").links for s in (suffix, "ildg"))
        assert_allclose(first, second, rtol=0, atol=1e-15)
    for name in json.loads((GAUGE_FILES / "expected.json").read_text()):
        with pytest.raises(StorageError):
            read(flipped((GAUGE_FILES / name).read_bytes(), 20003, 4))


def test_reading_the_most_compact_format_takes_under_three_times_its_size():
    links = np.tile(su3_point(1, (2, 2, 2, 2))[0][0], (1, 8, 4, 4, 4, 1, 1))
    size = Path("large").write_bytes(nersc(links, ">c8", rows=2, PLAQUETTE=None))
    tracemalloc.start()
    read_gauge("large")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * size


def test_the_sign_of_antiperiodic_quarks_is_removed():
    smooth = flow(LINKS[None], 0.3)[0]
    signed, plaquette = smooth.copy(), measure(smooth[None], 0).plaqs[0]
    signed[0, -1] *= -1
    for rows in (2, 3):
        stored = read(nersc(signed, rows=rows, PLAQUETTE=plaquette))
        assert_allclose(stored.links, smooth, atol=1e-12)
        assert "antiperiodic" in stored.notices[0] and stored.plaqs == pytest.approx(plaquette)
        assert not read(nersc(smooth, rows=rows, PLAQUETTE=plaquette)).notices


def test_an_open_hirep_file_has_the_plaquette_that_its_action_weighs():
    links = flow(LINKS[None], 0.3)
    links[0, 0, -1] = 0
    loops = {
        (mu, nu): np.einsum("...ii", walk(links, [(mu, 1), (nu, 1), (mu, -1), (nu, -1)])).real[0]
        / 3
        for mu, nu in combinations(range(4), 2)
    }
    weights = {True: np.array([1, 1, 1, 1, 0]), False: np.array([0.5, 1, 1, 1, 0.5])}
    weighted = sum(weights[mu == 0] @ a.mean((1, 2, 3)) for (mu, _), a in loops.items()) / (6 * 4)
    data = np.moveaxis(links[0], 0, 4).astype(">c16").tobytes()
    stored = read(struct.pack(">5id", 3, 5, 2, 3, 4, weighted) + data)
    assert stored.boundary == "open" and stored.plaqs == pytest.approx(weighted, abs=1e-12)
    with pytest.raises(StorageError, match="header gives the plaquette"):
        read(struct.pack(">5id", 3, 5, 2, 3, 4, weighted + 1e-4) + data)
