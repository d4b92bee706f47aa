import os

import torch
import torch.multiprocessing as mp

mp.set_start_method("fork" if os.name == "nt" else "spawn")
shared, private = torch.zeros(2).share_memory_(), torch.nn.Linear(1, 1, bias=False)
view, optimiser = shared.numpy()[1:], torch.optim.SGD(private.parameters(), lr=1)
torch.nn.init.zeros_(private.weight)


class Training(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        private(torch.ones(1)).backward()
        optimiser.step()
        shared[0], view[0] = 1, 2
        return private.weight.item()


print(*torch.utils.data.DataLoader(Training(), num_workers=1, collate_fn=lambda batch: batch * 2))
print(shared.tolist(), private.weight.item(), private.weight.is_shared())
