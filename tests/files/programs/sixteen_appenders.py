import winsafe_mp

winsafe_mp.install()


def work(rank, together):
    together.wait()
    for number in range(12):
        winsafe_mp.append("log", f"{rank} {number} {chr(97 + rank) * 9000}\n", timeout=140)


if __name__ == "__main__":
    together = winsafe_mp.get_context().Barrier(16)
    workers = [winsafe_mp.Process(target=work, args=(rank, together)) for rank in range(16)]
    [each.start() for each in workers]
    [each.join() for each in workers]
