import winsafe_mp

if __name__ == "__main__":
    workers = [winsafe_mp.Process(target=print) for _ in range(4)]
    [each.start() for each in workers]
    [each.join() for each in reversed(workers)]
    print([each.exitcode for each in workers])
winsafe_mp.Process(target=int).start()
