import winsafe_mp


def work(tasks, results):
    while True:
        results.put(1 / tasks.get())


if __name__ == "__main__":
    tasks, results = winsafe_mp.Queue(), winsafe_mp.Queue()
    for _ in range(2):
        winsafe_mp.Process(target=work, args=(tasks, results), daemon=True).start()
    for task in (1, 0, 2):
        tasks.put(task)
    for _ in range(3):
        print(results.get())
