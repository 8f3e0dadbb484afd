"""`python -m backend.pool.supervised_program COMMAND...`: another program as a child that ends with its supervisor."""

import subprocess
import sys

from backend.pool.supervisor import stop_signal, stop_with_supervisor


def main(command: list[str]) -> int:
    stop = stop_signal()
    stop_with_supervisor()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as program:
        while not stop.wait(0.2) and program.poll() is None:
            pass
        program.terminate()
    return program.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
