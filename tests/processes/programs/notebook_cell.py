import dataclasses

import winsafe_mp


@dataclasses.dataclass
class Score:
    value: int


def work(queue):
    queue.put(Score(BASE + 1))


BASE, queue = 41, winsafe_mp.Queue()
winsafe_mp.Process(target=work, args=(queue,)).start()
print(queue.get() == Score(42))
