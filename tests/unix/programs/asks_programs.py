"""An installed library that reads what programs print. Windows's own write their code page, and not UTF-8."""

import subprocess
import sys

COMMAND = [sys.executable, "-c", "import os; os.write(1, b'Gr\\x94\\xe1e')"]


def ask():
    commands = COMMAND, [sys.executable, "-c", "print(chr(0xFC), open('main.py').encoding)"]
    return ascii([subprocess.run(each, capture_output=True, text=True).stdout for each in commands])
