"""What a checkpoint keeps of a stage besides its arrays. It is stored as JSON under these names."""

from typing import Any, TypedDict


class StageNotes(TypedDict, total=False):
    setup_seconds: float
    callbacks: dict[str, dict[str, Any]]  # the state of each of the user's
    courses: list[dict[str, Any]]  # of training: one entry for each call of `train` with arguments

    # The rest belongs to a sampler's stage.
    label: str
    settings: dict[str, Any]  # with the names of those that were left open under "tuned"
    keys: dict[str, Any]  # the settings that were tuned on the clock, by their keys in the config
    attrs: dict[str, Any]  # for its history
    updates: int  # the training steps that its weights had
    force_evals: int
    sweeps: int
    block: dict[str, Any]  # that a user's sampler was built from
    own: dict[str, Any]  # the `Context.notes` of a user's sampler
    observables: list[Any]
    tabled: dict[str, str]  # the long name of each column in the closing table
    run: str  # the digest in its gauge files
    saved_every: int

    thermalisation: list[list[float]]  # the draw, the plaquette and its error
    more_thermalising: int  # the draws beyond `steps.therm`
    forgetting: dict[str, Any]  # the jumps of the replicas' charges, while they thermalise
    forgot_start: bool
    wanted_draws: int
    charge_sums: list[float]
    measuring_seconds: float | None
    turns: list[float]  # its seconds for a draw, in each round of the interleaved timing
    turns_after: dict[str, int]  # the draws that each sampler had then
