"""Run a command, and press Ctrl-C on its console once it prints "ready". Its output is passed on."""

import os
import signal
import subprocess
import sys

if sys.platform == "win32":
    import ctypes

    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # A CI runner may have switched Ctrl-C off.
else:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # So may a shell, for a background job.
child = subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
signal.signal(signal.SIGINT, signal.SIG_IGN)
if child.stdout.readline().startswith(b"ready"):
    os.kill(0, signal.CTRL_C_EVENT if sys.platform == "win32" else signal.SIGINT)
out, err = child.communicate()
sys.stdout.buffer.write(out)
sys.stderr.buffer.write(err)
sys.exit(child.returncode != 0)
