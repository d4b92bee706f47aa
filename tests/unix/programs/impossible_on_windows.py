import winsafe_mp

winsafe_mp.install(like_linux=True)
import fcntl  # noqa: E402
import os  # noqa: E402
import resource  # noqa: E402
import signal  # noqa: E402

for call in (
    lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
    lambda: resource.getrusage(resource.RUSAGE_CHILDREN),
    lambda: fcntl.lockf(1, fcntl.LOCK_EX, 10),
    lambda: os.killpg(0, signal.SIGINT),
):
    try:
        call()
    except OSError as error:
        print(str(error).split()[0])
