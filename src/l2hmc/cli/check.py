"""`l2hmc check [key=value ...]`: is this very configuration exact?"""

import sys

from l2hmc.cli.run import composed_config
from l2hmc.configs.stages import stage_configs
from l2hmc.experiment.preflight import preflight


def main(arguments: list[str]) -> None:
    if not (config := composed_config(arguments)):
        return
    failed = False
    for name, stage in stage_configs(config).items() if config.stages else [("", config)]:
        for finding in preflight(stage):
            failed |= not finding.passed
            verdict = "ok    " if finding.passed else "FAILED"
            print(f"{verdict} {name} {finding.name}: {finding.detail}", flush=True)
    if failed:
        sys.exit("l2hmc: this configuration did not pass its checks")
