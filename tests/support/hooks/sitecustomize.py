"""Python runs this first in every process that has this folder on PYTHONPATH."""

import os
import sys

if record := os.environ.get("RECORD_TORCH_IMPORTS"):

    class Watcher:
        def find_spec(self, name, *_):
            caller = sys._getframe(1)
            while caller.f_code.co_name in ("_find_spec", "find_spec") and caller.f_back:
                if caller.f_code.co_name == "find_spec":
                    return  # Somebody only asks whether it is installed.
                caller = caller.f_back
            if name == "torch":
                with open(record, "a") as file:  # noqa: PTH123
                    print(os.getpid(), os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK"), file=file)

    sys.meta_path.insert(0, Watcher())

if os.environ.get("STAND_INS") and "worker" in sys.orig_argv:
    import stand_in_models

    stand_in_models.install()
