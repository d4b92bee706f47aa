from IPython.core.interactiveshell import InteractiveShell

from tests.files.holds import held_until_retried

shell = InteractiveShell.instance()
shell.run_cell("import winsafe_mp; winsafe_mp.install(); open('a', 'w').close()").raise_error()
with held_until_retried("a"):
    shell.run_cell("with open('a', 'w') as file: file.write('new')").raise_error()
