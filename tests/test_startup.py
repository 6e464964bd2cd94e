import ctypes
from types import SimpleNamespace

import pytest

from stillscan import startup


def record_settings(monkeypatch, accepted):
    asked = []
    library = SimpleNamespace(mallopt=lambda *setting: asked.append(setting) or accepted, malloc_trim=int)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    monkeypatch.setattr(startup, "_reusing", False)
    return asked


@pytest.mark.parametrize(("accepted", "expected"), [(1, [-3, -1]), (0, [-3])])
def test_the_trim_threshold_is_set_only_with_the_mmap_threshold(monkeypatch, accepted, expected):
    asked = record_settings(monkeypatch, accepted)
    with startup.reusing_memory():
        assert [option for option, _ in asked] == expected


def test_a_call_that_fails_gives_the_allocator_back_once(monkeypatch):
    asked = record_settings(monkeypatch, 1)
    with pytest.raises(KeyError), startup.reusing_memory(), startup.reusing_memory():
        raise KeyError
    assert asked[2:] == [(-3, 2**25), (-1, 2**26)]


def test_a_program_keeps_its_own_threshold(monkeypatch):
    asked = record_settings(monkeypatch, 1)
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1000000")
    with startup.reusing_memory():
        assert not asked
