import threading

from winsafe_mp._base import background

renewed = threading.Event()


def renew():
    background.background.each_tick(renew)
    renewed.set()


class SlowToReturn(background._Thread):
    def __init__(self):
        super().__init__()
        print(renewed.wait(30))


background._Thread = SlowToReturn
background.background.each_tick(renew)
