"""Run small training jobs twice, without and with winsafe_mp, and show how each run ends.

    python scripts/demo.py

The jobs, `demo_job.py` and `demo_linux_job.py`, know nothing of this library.
Every failure here is a real one.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

SCENES = {
    "held": "Another program has a preview image open for a second, as a sync client would.",
    "linux": "A script written for Linux: it asks for fork, has no main guard, and sends a closure.",
    "bug": "One env has a bug. Watch what the trainer's own error says.",
    "exit": "Training succeeds, but the envs and the workers' loggers are never closed.",
}


def run(title, command):
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, "-u", *command, folder],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=300,
        )
    lines = [line for line in result.stdout.splitlines() if line and not line.startswith(" ")]
    print(f"\n  {title}")
    print("\n".join(f"    | {line}" for line in lines))
    print(
        f"    exit code {result.returncode}, {result.stdout.count('Traceback (most')} traceback(s)",
        flush=True,
    )
    return result


def main():
    print("Stack frames are left out of the output below.")
    works = True
    for scene, story in SCENES.items():
        if scene == "held" and sys.platform != "win32":
            print(
                "\nOnly Windows lets one program hold a file against another, so that scene is skipped here."
            )
            continue
        print(f"\n=== {story}")
        job = Path(__file__).with_name("demo_linux_job.py" if scene == "linux" else "demo_job.py")
        run(f"python {job.name}", [job, scene])
        result = run(f"winsafe-mp run {job.name}", ["-m", "winsafe_mp", "run", job, scene])
        if scene == "bug":
            works &= "WorkerDied" in result.stdout
        else:
            works &= result.returncode == 0 and "Traceback" not in result.stdout
    print(
        "\nThe demo went as it should."
        if works
        else "\nThe demo did NOT go as it should. Please report this."
    )
    return 0 if works else 1


if __name__ == "__main__":
    sys.exit(main())
