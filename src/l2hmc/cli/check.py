"""`l2hmc check [key=value ...]`: is this very configuration exact?"""

import sys

from l2hmc.cli.run import print_notices
from l2hmc.cli.settings import composed_config
from l2hmc.configs.schema.stages import stage_configs
from l2hmc.experiment import samplers_alone
from l2hmc.preflight.check import run_checks
from l2hmc.storage.memory import keep_freed_memory


def main(arguments: list[str]) -> None:
    if {"--help", "-h"} & set(arguments):
        print(__doc__.replace("`", ""), "It takes the keys of a run: see l2hmc --help.", sep="\n")
        return
    if not (config := composed_config(arguments)):
        return
    print_notices(config)
    keep_freed_memory()
    failed = False
    for name, stage in stage_configs(config).items() if config.stages else [("", config)]:
        for finding in run_checks(stage, samplers_alone):
            failed |= not finding.passed
            verdict = "ok    " if finding.passed else "FAILED"
            print(f"{verdict} {name and name + ' '}{finding.name}: {finding.detail}", flush=True)
    if failed:
        sys.exit("l2hmc: this configuration did not pass its checks")
