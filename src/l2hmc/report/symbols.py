"""How figures and LaTeX tables write the names of quantities."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from l2hmc.analysis.scales import DIMENSIONS, Product
from l2hmc.groups import GROUPS

_CHI = r"\chi_\mathrm{top}"
# In physical units. `DIMENSIONS` gives the power of a in their measured values.
_OF_SCALES = {
    **{"t0": "t_0", "w0": "w_0", "r0": "r_0"},
    **{"t0_plaq": r"t_0^\mathrm{plaq}", "w0_plaq": r"w_0^\mathrm{plaq}"},
    **{"string_tension": r"\sigma", "sqrt_string_tension": r"\sqrt{\sigma}"},
    **{"glueball_mass": "m_{0^{++}}", "pion_mass": r"m_\pi", "pcac_mass": r"m_\mathrm{PCAC}"},
    "chi_top": _CHI,
    **{f"chi_top_{a}": rf"{_CHI}^\mathrm{{{a}}}" for a in ("improved", "rounded", "slices")},
    "chi_top_t0_squared": f"t_0^2 {_CHI}",
    "sqrt_sigma_t0": r"\sqrt{\sigma t_0}",
    "r0_over_sqrt_t0": r"r_0 / \sqrt{t_0}",
    "w0_over_sqrt_t0": r"w_0 / \sqrt{t_0}",
    "r0_sqrt_sigma": r"r_0 \sqrt{\sigma}",
    "glueball_mass_sqrt_t0": r"m_{0^{++}} \sqrt{t_0}",
    "pion_mass_sqrt_t0": r"m_\pi \sqrt{t_0}",
}
_UNITS = {-2: "{} / a^2", -1: "{} / a", 0: "{}", 1: "a {}", 2: "a^2 {}", 4: "a^4 {}"}
_FORMULAS = {
    **{name: _UNITS[DIMENSIONS[name]].format(own) for name, own in _OF_SCALES.items()},
    **{"beta": r"\beta", "beta_c": r"\beta_c", "c1": "c_1", "dH": r"\Delta H"},
    **dict.fromkeys(("kappa", "quarks.kappa"), r"\kappa"),
    **{name: f"{name} / a" for name in ("R", "T", "t")},
    **{"R_improved": r"R_\mathrm{I} / a", "chi2": r"\chi^2", "p_value": "p"},
    **{"first_T": r"T_\mathrm{min} / a", "last_T": r"T_\mathrm{max} / a"},
    **{"a2_over_t0": "a^2 / t_0", "L_over_sqrt_t0": r"L / \sqrt{t_0}"},
    **{"E": "a^4 E", "E_plaq": r"a^4 E_\mathrm{plaq}", "unflowed_E": "a^4 E(0)"},
    **{"Q": "Q", "intQ": r"Q_\mathrm{int}", "sinQ": r"Q_\mathrm{sin}", "Q_unrounded": "Q"},
    **{"dQint": r"|\Delta Q_\mathrm{int}|", "dQsin": r"|\Delta Q_\mathrm{sin}|"},
    "Q_improved": r"Q_\mathrm{improved}",
    "Q2": r"\langle Q^2 \rangle",
    "Q2_at_t0": r"\langle Q^2(t_0) \rangle",
    **{f"Q2_{a}": rf"\langle Q^2 \rangle_\mathrm{{{a}}}" for a in ("unrounded", "improved")},
    **{"p4x4": "W(4, 4)", "exp_minus_dH": r"\langle e^{-\Delta H} \rangle"},
    **{"polyakov_abs": r"\langle |P| \rangle", "chi_polyakov": r"\chi_P"},
    **{"polyakov_re": r"\mathrm{Re}\,P", "polyakov_im": r"\mathrm{Im}\,P"},
    **{"pion": r"C_\pi", "condensate": r"\mathrm{Re}\,\mathrm{Tr}\,D^{-1} / V"},
    "effective_pion_mass": r"a m_\pi^\mathrm{eff}",
    "effective_pcac_mass": r"a m_\mathrm{PCAC}^\mathrm{eff}",
    "tau_int": r"\tau_\mathrm{int}",
}
_WORDS = {"volume": "lattice", "plaqs": "plaquette", "acc": "acceptance"}
_WORDS |= {"systematic_error": "of which systematic", "x_label": "x axis", "y_label": "y axis"}
_WORDS |= {"acc_mask": "accepted", "ess_per_second": "effective samples per second"}


def symbol(name: str) -> str | None:
    """Text with formulas between dollar signs, if the name is a known one."""
    if name in _FORMULAS or name in _WORDS:
        return _WORDS.get(name) or f"${_FORMULAS[name]}$"
    if (part := re.fullmatch("tau_int_(.+)", name)) and (inner := symbol(part[1])):
        return f"{symbol('tau_int')} of {inner}"
    if (part := re.fullmatch("ess_(.+)_per_second", name)) and (inner := symbol(part[1])):
        return f"effective samples of {inner} per second"
    return None


def label_of(name: str) -> str:
    return symbol(name) or name


def product_label(product: Product) -> str:
    parts = [f"{product.factor:g}"] * (product.factor != 1)
    for name, power in product.powers.items():
        own, exponent = _OF_SCALES[name], Fraction(power).limit_denominator(1000)
        own = f"({own})" if re.search("[ ^]", own) and product != (1, {name: 1}) else own
        parts.append(own if exponent == 1 else f"{own}^{{{exponent}}}")
    return "${}$".format(r"\,".join(parts))


def plain(text: str) -> str:
    """A user's text, in which Matplotlib then reads no formula."""
    return text.replace("$", r"\$")


def ensemble_label(record: Mapping[str, Any]) -> str:
    """The name that an analysis was given, or else its group, lattice and coupling."""
    if record["name"]:
        return plain(record["name"])
    time, *space = record["latvolume"]
    extents = f"{space[0]}^{len(space)} \\times {time}" if len(set(space)) == 1 < len(space) else ""
    extents = f"{time}^{len(space) + 1}" if set(space) == {time} else extents
    extents = extents or r" \times ".join(map(str, record["latvolume"]))
    beta = [] if record["beta"] is None else [rf"$\beta = {record['beta']:g}$"]
    return ", ".join([GROUPS[record["group"]].title, f"${extents}$", *beta])
