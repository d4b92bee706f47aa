import winsafe_mp

if __name__ == "__main__":
    near, far = winsafe_mp.Pipe()
    winsafe_mp.Process(target=id, args=(far,)).start()
    near.recv()
