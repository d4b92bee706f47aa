import multiprocessing as mp

print("top level")
log, SCALE = open("log.txt", "w"), 1  # noqa: SIM115


def scaled(value):
    return SCALE * value


if __name__ == "__main__":
    print("kept", file=log, flush=True)
    SCALE, (near, far) = 3, mp.Pipe()
    target = {"pipe": far, "send": lambda pipe: pipe.send(scaled(2))}
    mp.get_context("spawn").Process(target=exec, args=("send(pipe)", target)).start()
    far.close()
    print(near.recv(), open("log.txt").read().strip())  # noqa: SIM115
    try:
        near.recv()
    except EOFError:
        print("end")
