"""`python -m backend.worker.device_survey`: the doctor's device table, in a process of its own since it loads torch."""

import sys

from backend.errors import SamdinoError
from backend.settings import read_settings
from backend.worker.runtime.environment import prepare_for_torch
from model_adapters.errors import ModelError


def main() -> None:
    settings = read_settings()
    prepare_for_torch()
    # Late on purpose: they import torch.
    from model_adapters.loading import Loader
    from model_adapters.survey import survey

    print(f"{'Device':<14}{'Agreement with cpu/fp32':<26}First click ({settings.segmenter})")
    trials = []
    for trial in survey(
        Loader("doctor", settings.cache_dir, settings.bf16_guard), settings.segmenter, settings.segmenter_config
    ):
        trials.append(trial)
        agreement = f"{trial.agreement:.3f}" + ("" if trial.agrees else ", too low")
        outcome = (
            f"fails: {trial.problem}"
            if trial.problem
            else f"{agreement:<26}{trial.seconds:.2f} s, {trials[0].seconds / trial.seconds:.1f}x"
        )
        print(f"{trial.placement!s:<14}{outcome}", flush=True)
    agreeing = sorted((trial for trial in trials if trial.agrees), key=lambda trial: trial.seconds)
    exact = next(trial for trial in agreeing if trial.placement.precision == "fp32")
    print(f"\nUse: samdino up --device {exact.placement.device}")
    if (fastest := agreeing[0]).seconds < 0.8 * exact.seconds:
        print(
            f"Faster, and not bit-exact: samdino up --device {fastest.placement.device} --precision "
            f"{fastest.placement.precision}"
        )


if __name__ == "__main__":
    try:
        main()
    except (SamdinoError, ModelError) as error:
        sys.exit(f"The devices of this machine were not tried. {error}")
