"""Run each argument as a cell of a new kernel, and print its output."""

import sys

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(startup_timeout=120)


def show(message):
    print(message["content"].get("text") or message["content"].get("evalue", ""), end="")


try:
    for cell in sys.argv[1:]:
        client.execute_interactive(cell, timeout=120, output_hook=show)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
