import os
import threading

import winsafe_mp


def archive(name):
    open(name, "w").close()
    print(os.getpid(), flush=True)
    threading.Event().wait()


with winsafe_mp.atomic_write("model.pt") as file:
    file.write("half")
    file.flush()
    winsafe_mp.atomic(archive)("model.zip")
