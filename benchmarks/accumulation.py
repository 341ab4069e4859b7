"""The peak memory of training on 64 chains of SU(3), in one batch and in micro-batches."""

from runs import run

SETTINGS = ["experiment=su3", "network=dense", "seed=0", "steps.nepoch=2", "steps.test=0"]

print("| micro-batches | GB |\n| --- | --- |")
for parts in (1, 4, 16):
    batch = [f"dynamics.nchains={64 // parts}", f"gradient_accumulation_steps={parts}"]
    print(f"| {parts} x {64 // parts} | {run(*SETTINGS, *batch)['peak_gb']:.2f} |", flush=True)
