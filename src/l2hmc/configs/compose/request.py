"""What a user asked for, key by key, and the config that follows from it.

Keys that nobody set come from the run that `outdir` holds, or else from the gauge group's defaults.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from l2hmc.configs.compose.trust import blocks_in, is_signed, outgoing
from l2hmc.configs.schema.config import Config
from l2hmc.configs.schema.defaults import defaults, group_defaults, group_named
from l2hmc.configs.schema.key_group import Origin
from l2hmc.configs.schema.keys import among, flatten, overlaid, show
from l2hmc.configs.schema.validate import (
    ADAPTIVE,
    BETAS,
    FIRST_BETA,
    LAST_BETA,
    implied_values,
    replace,
    validate,
)
from l2hmc.errors import ConfigError, StorageError
from l2hmc.storage.config_text import escaped
from l2hmc.storage.folder import RunFolder

Values = dict[str, Any]  # by dotted key

_KIND, _GROUP = "network.kind", "dynamics.group"
# These describe one start of a run, and the next start does not take them over.
_OF_ONE_START = (
    *("outdir", "restore", "remeasure", "trust", "init_wandb"),
    *(
        "ranks",
        "split",
        "backend",
        "port",
        "rank_timeout",
        "compression",
        "ds_config_path",
        "ds_config",
    ),
)


class Source(NamedTuple):
    """A preset, a file or a command line."""

    keys: Collection[str]
    typed: bool  # false for a shipped preset and for a stored config, which set idle keys too
    preset: str = ""  # such as "network=dense", if a user named it
    values: Mapping[str, Any] = {}  # of that preset

    def named_keys(self) -> list[str]:
        """The keys that a preset is named for: those of its own group, if it has any."""
        return [key for key in self.keys if among(key, [self.preset.partition("=")[0]])]


def is_record(keys: Collection[str]) -> bool:
    """Whether these are the keys of a complete config, such as a run's config.yaml."""
    return "format" in keys and len(keys) > 0.8 * len(defaults())


@dataclass(frozen=True)
class Request:
    values: Values  # of the keys that a source sets
    sources: Sequence[Source]  # a later one overrides an earlier one
    interpolate: Callable[[Values], Values] | None = None  # resolves ${...}

    def config(self) -> Config:
        """The config of a new run, or of the one in `outdir` with these changes."""
        values = self._over(self._group_defaults())
        outdir, restores = values.get("outdir"), values.get("restore")
        if outdir and restores and (stored := _stored_values(RunFolder(Path(str(outdir))))):
            return self._continued(stored, outdir, self.over(stored, {"outdir": outdir}).trust)
        return self.new_run()

    def _continued(self, stored: Values, outdir: Any, trusted: bool) -> Config:
        folder = RunFolder(Path(str(outdir)).expanduser())
        kept = {key: a for key, a in stored.items() if not (trusted or self._priority(key))}
        if code := [block for block in blocks_in(kept) if not is_signed(folder, block)]:
            targets = ", ".join(show(block["_target_"]) for block in code)
            raise ConfigError(
                f"{folder.config} names code to import ({targets}), and is not known to be yours. "
                "Read it and add trust=true, or type those blocks again"
            )
        left_out = {} if is_signed(folder, outgoing(stored)) else outgoing(stored)
        left_out = {k: a for k, a in left_out.items() if k in kept and a != defaults().get(k)}
        stored = {key: a for key, a in stored.items() if key not in left_out}
        config = self._measuring_as_typed(self.over(stored, {"outdir": outdir}), stored)
        if not left_out:
            return config
        notice = f"{folder.config} is not known to be yours, so its {', '.join(left_out)} "
        return _with_notice(config, notice + "would count only with trust=true")

    def new_run(self) -> Config:
        """The config of a new run, whatever `outdir` holds."""
        return self._measuring_as_typed(self.over(self._group_defaults()), {})

    def over(self, base: Values, fixed: Values | None = None) -> Config:
        """The config whose other keys come from `base`, and else from conf/config.yaml."""
        values = self._over(base, fixed)
        implied = implied_values(values, self._priority)
        if values.get(ADAPTIVE, False) is None:
            has_length = "steps.test" in {*self._typed(), *base} or values.get("save_gauge.every")
            usual = values.get("steps.test") == defaults()["steps.test"]
            implied.setdefault(ADAPTIVE, usual and not has_length)
        if "network.units" in self._typed() and not self._priority(_KIND) and _KIND not in base:
            implied[_KIND] = "dense"
        if self._priority("start") > self._priority("start_sha256"):
            implied["start_sha256"] = None
        if implied:
            values = self._over(base, (fixed or {}) | implied)
        config = validate(values)
        config._origin = Origin(frozenset(self._typed()), tuple(self._overridden_presets(values)))
        return config

    def _over(self, base: Values, fixed: Values | None = None) -> Values:
        literal = escaped if self.interpolate else dict
        values = overlaid(literal(overlaid(defaults(), base)), self.values)
        values = overlaid(values | self._matched_betas(values, base), literal(fixed or {}))
        return self.interpolate(values) if self.interpolate else values

    def _matched_betas(self, values: Values, base: Values) -> Values:
        """The couplings of a shipped preset, for a group that may be another than its own."""
        group = group_named(values.get(_GROUP))
        presets = [Source((), False, values={} if is_record(base) else base), *self.sources]
        shipped = [s for s in presets if s.values and not (s.typed or is_record(s.keys))]
        named = [s.values[_GROUP] for s in shipped if _GROUP in s.values]
        matched = {}
        for key in (FIRST_BETA, LAST_BETA) if named else ():
            if (source := presets[self._priority(key)]) in shipped and key in source.values:
                is_wilson = not source.values.get("c1")
                matched[key] = group.matching_beta(
                    source.values[key], group_named(named[-1]), is_wilson
                )
        return matched

    def _group_defaults(self) -> Values:
        return group_defaults(self._over({}).get("dynamics.group"))

    def _priority(self, key: str) -> int:
        """The number of the last source that sets the key, from 1. It is 0 if none does."""
        return max((n for n, source in enumerate(self.sources, 1) if key in source.keys), default=0)

    def _typed(self) -> Iterator[str]:
        for number, source in enumerate(self.sources, 1):
            named = [key for key in source.named_keys() if source.values[key]]
            for key in source.keys if source.typed else named:
                if self._priority(key) == number:
                    yield key

    def _overridden_presets(self, values: Values) -> Iterator[str]:
        for number, source in enumerate(self.sources, 1):
            keys = (source.named_keys() or source.keys) if source.preset else []
            changed = [key for key in sorted(keys) if values.get(key) != source.values[key]]
            if changed and all(self._priority(key) > number for key in keys):
                yield (
                    f"{source.preset} has no effect, because its keys are also given on their own, "
                    f"as in {changed[0]}={show(values.get(changed[0]))}"
                )

    def _measuring_as_typed(self, config: Config, stored: Values) -> Config:
        """Without training, a beta or a number of chains can only be meant for the measurement.

        A `stored` run that did not read them so goes on as it began.
        """
        if config.trains or config.stages or not config.measured():
            return config
        typed, beta = config._origin.typed, config.annealing_schedule.beta_init
        ends = [key for key in ("beta", LAST_BETA, BETAS) if self.values.get(key) is not None]
        only_first = FIRST_BETA in typed and typed.isdisjoint(ends)
        if only_first and config.beta != beta == stored.get(LAST_BETA, beta):
            notice = f"{FIRST_BETA}={beta:g} is the beta that is measured at"
            config = replace(config, {LAST_BETA: beta})
            config = _with_notice(config, f"nothing is trained, so {notice}")
        chains, only_training = config.dynamics.nchains, "nchains" not in typed
        differs = config.nchains not in (None, chains) and stored.get("nchains") is None
        if "dynamics.nchains" in typed and only_training and differs:
            notice = f"dynamics.nchains={chains} is the number of measured chains"
            config = replace(config, {"nchains": None})
            config = _with_notice(config, f"nothing is trained, so {notice}")
        return config


def _with_notice(config: Config, notice: str) -> Config:
    config._origin.notices += (notice,)
    return config


def _stored_values(folder: RunFolder) -> Values:
    """The settings that a run goes on with. Without them it can still be given all its own."""
    try:
        folder = RunFolder(folder.path.expanduser())
        stored = flatten(folder.read_config())
        if not (is_record(stored) and validate(stored)):
            return {}
    except (StorageError, ConfigError, ValueError, RuntimeError):
        return {}
    open_again = list(_OF_ONE_START)
    if str(stored.get("device")).lower() != "cpu":  # the next machine may lack that GPU
        open_again.append("device")
    if stored.get("network.patch") == stored.get("steps.nera") == 0:  # it came from the length
        open_again += ["network.patch", "network.sweeps"]
    return {key: value for key, value in stored.items() if key not in open_again}
