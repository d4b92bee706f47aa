import threading

from winsafe_mp._processes import monitor

renewed = threading.Event()


def renew():
    monitor.each_tick(renew)
    renewed.set()


class SlowToReturn(monitor._Thread):
    def __init__(self):
        super().__init__()
        print(renewed.wait(30))


monitor._Thread = SlowToReturn
monitor.each_tick(renew)
