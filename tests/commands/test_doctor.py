import json
import os
import shutil
import sys

import pytest

from winsafe_mp.__main__ import main
from winsafe_mp._commands import doctor as _doctor
from winsafe_mp._files.holders import sync_service

from ..support import WINDOWS, real_windows_only, succeeded


def test_one_screen_and_nothing_is_changed(run):
    lines = succeeded(run("-m", "winsafe_mp", "doctor", "--workers", "1")).splitlines()
    assert len(lines) <= 24
    assert [line[6:16].strip() for line in lines[3:] if line[0] != " "] == [
        *("sync", "network", "write", "disk", "long paths", "encoding", "sleep", "python", "spawn"),
        "memory",
    ]
    assert (os.listdir(run.folder), run.leftovers()) == ([], [])


def test_each_finding_comes_with_its_fix(run):
    (folder := run.folder / "Dropbox" / "训练").mkdir(parents=True)
    arguments = ("-m", "winsafe_mp", "doctor", folder, "--workers", "10000000", "--json")
    result = run(*arguments, env={"PYTHONIOENCODING": "cp1252"})
    report = json.loads(result.stdout)
    found = {each["check"]: each for each in report["findings"]}
    assert (result.returncode, report["ok"], report["folder"]) == (1, False, str(folder))
    assert [found[name]["status"] for name in ("sync", "encoding", "memory")] == ["warn", "warn", "fail"]
    assert all(bool(each["fix"]) == (each["status"] != "ok") for each in found.values())


def test_a_probe_that_fails_is_a_finding(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["doctor", str(tmp_path / "file" / "runs")]) == 1
    assert "FAIL  write" in capsys.readouterr().out


def test_a_folder_that_does_not_exist_yet_is_examined_and_not_made(tmp_path, capsys):
    assert main(["doctor", str(tmp_path / "Dropbox" / "runs")]) == 0
    assert "does not exist yet" in capsys.readouterr().out
    assert os.listdir(tmp_path) == []


def test_a_file_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["doctor", __file__])
    assert "is not a folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "service"),
    [
        ("OneDrive - Some School/runs", "OneDrive"),
        ("Dropbox (Personal)", "Dropbox"),
        ("My Drive/a", "Google Drive"),
        ("moved/runs", "OneDrive"),
        ("moved-too", None),
        ("onedrive_experiments", None),
    ],
)
def test_synced_folders(tmp_path, monkeypatch, folder, service):
    monkeypatch.setenv("OneDriveCommercial", str(tmp_path / "moved"))
    assert sync_service(str(tmp_path / folder)) == service


@pytest.mark.skipif(not WINDOWS, reason="a Windows path")
def test_a_share_is_a_network_drive():
    assert _doctor._is_remote("\\\\localhost\\share\\runs")


@pytest.mark.parametrize(("free", "status"), [(6e9, "ok"), (1e9, "warn"), (1e6, "fail")])
def test_free_disk_space(tmp_path, monkeypatch, free, status):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    assert _doctor._disk(str(tmp_path)).status == status


def test_a_sleep_timeout_is_a_warning_only_when_plugged_in():
    assert _doctor._judge_sleep(0, 600).status == "ok"
    status, detail, fix = _doctor._judge_sleep(1800, 0)
    assert (status, "after 30 min when plugged in, and never" in detail) == ("warn", True)
    assert "winsafe-mp run" in fix


@real_windows_only
def test_the_sleep_timeout_is_read():
    assert "Left alone" in _doctor._sleep().detail


@pytest.mark.parametrize(
    ("home", "status"),
    [
        (r"C:\Program Files\WindowsApps\PythonSoftwareFoundation.Python.3.12_3.12.2800.0_x64__q", "warn"),
        (r"C:\Users\me\AppData\Local\Programs\Python\Python312", "ok"),
    ],
)
def test_the_stores_python(monkeypatch, home, status):
    monkeypatch.setattr(sys, "base_prefix", home)
    assert _doctor._python().status == status
