"""The tests' own runner must see what a program leaves running, or its check for that could not fail."""


def test_a_program_and_its_child_are_found_while_they_run(run):
    source = """
        import os, subprocess, sys
        os.environ.update({f"A{number}": "x" * 500 for number in range(40)})
        print(os.getpid(), flush=True)
        subprocess.run([sys.executable, "-c", "import os, time; print(os.getpid()); time.sleep(999)"])
    """
    process = run.start(run.write("script.py", source))
    parent, child = (int(process.stdout.readline()) for _ in range(2))
    found = {each.pid: each for each in run.survivors()}
    assert {parent, child} <= found.keys()
    found[child].kill()
    run.finish(process)
