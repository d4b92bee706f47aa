"""Telling a cache from a setting rests on this reading of bytecode, which differs by Python version."""

import pytest

from winsafe_mp._state.writes import writes_and_reads


@pytest.mark.parametrize(
    ("body", "written"),
    [
        ("T[k] = v", "T"),
        ("T[k] += 1", "T"),
        ("T[k][v] = 1", "T"),
        ("T[k or 'sans'] = v", "T"),
        ("T[k if v else 0] = v", "T"),
        ("T[tuple(x for x in k)] = v", "T"),
        ("T[f'{k}_{v}'.lower(), str(k)] = G", "T"),
        ("T[1:k] = v", "T"),
        ("T[:] = v", "T"),
        ("del T[k]", "T"),
        ("T[k] = result = load(k)", "T"),
        ("table = T; table[k] = v", "T"),
        ("table = T; table.append(v)", "T"),
        ("T.rows.append(k)", "rows"),
        ("k.rows[v] = 1", ".rows"),
        ("k.count += 1", ".count"),
        ("global G; G = float(v)", "G"),
        ("k[v] = T[v]", ""),
        ("return T.get(k)", ""),
    ],
)
def test_what_a_statement_changes(body, written):
    exec(f"def function(k, v): {body}", scope := {})
    assert writes_and_reads(scope["function"].__code__)[0] == set(written.split())
