"""Repeats a list of stencils in place, with no Python and no allocation between them."""

from collections.abc import Mapping, Sequence

from l2hmc.kernels.compiled import Call, Field, Kernels
from l2hmc.kernels.stencil import STRIP, Iteration, Step
from l2hmc.ops import Array


class CompiledIteration(Iteration):
    def __init__(
        self,
        engine: Kernels,
        steps: Sequence[Step],
        fields: Mapping[str, Array],
        chains_in_lanes: bool,
    ) -> None:
        self._engine, self._steps, self._chains_in_lanes = engine, steps, chains_in_lanes
        self._lanes = next(iter(fields.values())).shape[-1]
        written = {name for step in steps for name in step.writes}
        # Besides the named fields: the parameters of each step, and its sums by strip.
        self._fields: dict[object, Field] = {
            name: (engine.working_copy if name in written else engine.constant)(engine.view(field))
            for name, field in fields.items()
        }
        like = next(iter(self._fields.values()))
        for number, (stencil, pattern, _, writes, params) in enumerate(steps):
            self._fields[number] = engine.params(params, like)
            for name, operand in zip(writes, stencil.writes, strict=True):
                batch, entries, rest = len(like), pattern.size(operand), like.shape[-1]
                if STRIP in operand.columns:
                    self._fields[number, name] = engine.sums((batch, entries, operand.width, rest))
                    entries = 1
                if name not in self._fields:
                    self._fields[name] = engine.array((batch, entries, operand.width, rest))
        self._name = (*(step[:-1] for step in steps), *fields, chains_in_lanes)

    def _listing(self, *given: Field) -> list[Call]:
        engine, fields, calls = self._engine, dict(zip(self._fields, given, strict=True)), []
        for number, (stencil, pattern, reads, writes, _) in enumerate(self._steps):
            sums = {name: fields[number, name] for name in writes if (number, name) in fields}
            targets = [sums.get(name, fields[name]) for name in writes]
            stores = tuple(n for n, name in enumerate(writes) if name not in sums)
            sources = [fields[name] for name in reads]
            calls.append(engine.call(stencil, pattern, sources, targets, fields[number], stores))
            calls += [
                engine.total(own, fields[name], not self._chains_in_lanes)
                for name, own in sums.items()
            ]
        return calls

    def run(self, count: int) -> None:
        self._engine.repeat(self._name, self._listing, [*self._fields.values()], count)

    def field(self, name: str) -> Array:
        return self._engine.to_framework(self._engine.restored(self._fields[name], self._lanes))
