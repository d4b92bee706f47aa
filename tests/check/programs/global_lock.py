import threading

LOCK = threading.Lock()


def uses_global():
    return LOCK


def plain():
    return 1


if __name__ == "__main__":
    raise SystemExit("it must not train")
