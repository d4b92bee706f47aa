import signal
import time

from tests.long_runs.programs.endings import send_signal


def handler(number, frame):
    if callable(earlier):
        earlier(number, frame)
    got.append(number)


got, earlier = [], signal.signal(getattr(signal, "SIGBREAK", signal.SIGTERM), handler)
send_signal()
while not got:
    time.sleep(0.01)
