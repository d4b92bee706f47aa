import multiprocessing as mp
import sys

if __name__ == "__main__":
    context = mp.get_context(sys.argv[1])
    near, far = context.Pipe(False)

    def play(index):
        far.send(index)

    with context.Pool(2) as pool:
        result, _ = pool.map_async(play, range(4)), far.close()
        result.get()
        here, there = context.Pipe(False)
    print(sorted(near.recv() for _ in range(4)))
    try:
        near.recv()
    except EOFError:
        print("the end")
    near, far = context.Pipe(False)

    def finish():
        far.close()

    with context.Pool(1) as pool:
        pool.apply(finish), far.close()
        try:
            near.recv()
        except EOFError:
            print("the end")

    def note(_):
        there.send("called")

    with mp.get_context("spawn").Pool(1) as pool:
        pool.apply_async(int, (), {}, note, error_callback=note).get()
        del there
        print(here.recv())
        try:
            here.recv()
        except EOFError:
            print("the end")
