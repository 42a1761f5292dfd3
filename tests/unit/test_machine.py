"""Limits are read from the process's own cgroup and from each of its ancestors."""

from types import SimpleNamespace

import pytest

from scrapy_offparse._machine import free_memory, usable_cpus

GB = 1 << 30


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(6), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64 * GB))


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def process(request, tmp_path):
    """Makes a /proc/self, given the CPUs and gigabytes of each folder. None is no limit."""

    def make(limits, path="/a/b", root="/"):
        mount = tmp_path / "c group"
        for folder, (cpus, gigabytes) in limits.items():
            quota, size = cpus and int(cpus * 1000), gigabytes and gigabytes * GB
            files = {"cpu.max": f"{quota or 'max'} 1000", "memory.max": size or "max"}
            files["memory.current"] = GB
            if request.param == 1:
                files = {"cpu.cfs_quota_us": quota or -1, "cpu.cfs_period_us": 1000}
                files["memory.limit_in_bytes"], files["memory.usage_in_bytes"] = size or 1 << 62, GB
            (mount / folder).mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                (mount / folder / name).write_text(f"{value}\n")
        names, kind = ("cpu,cpuacct,memory", "cgroup") if request.param == 1 else ("", "cgroup2")
        point = mount.as_posix().replace(" ", r"\040")
        mounts = (
            f"1 0 0:1 / / rw - ext4 x rw\n2 1 0:2 {root} {point} rw a:1 - {kind} x rw,{names}\n"
        )
        (tmp_path / "cgroup").write_bytes(f"3:cpuset:/other\n0:{names}:{path}\n".encode())
        (tmp_path / "mountinfo").write_bytes(mounts.encode())
        return tmp_path

    return make


@pytest.mark.parametrize("tightest", ["", "a", "a/b"])
def test_the_tightest_limit_on_the_way_to_the_root_counts(process, tightest):
    found = process({"": (None, None), "a": (5, 9), "a/b": (4, 8), tightest: (1.5, 4)})
    assert (usable_cpus(found), free_memory(found)) == (2, 3 * GB)


def test_the_limits_of_other_groups_do_not(process):
    found = process({"a/b": (None, None), "a/b/c": (1, 2), "other": (1, 2)})
    assert (usable_cpus(found), free_memory(found)) == (6, 64 * GB)


@pytest.mark.parametrize(
    ("path", "root", "folder"),
    [("/docker/1", "/docker/1", ""), ("/docker/1/job", "/docker/1", "job"), ("/../x", "/", "")],
)
def test_a_container_that_sees_a_part_of_the_hierarchy(process, path, root, folder):
    found = process({folder: (3, 4)}, path, root)
    assert (usable_cpus(found), free_memory(found)) == (3, 3 * GB)


def test_without_cgroups_the_machine_is_the_limit(tmp_path):
    assert (usable_cpus(tmp_path), free_memory(tmp_path)) == (6, 64 * GB)


@pytest.mark.parametrize("cached", [0, GB // 2])
def test_of_a_full_group_only_the_idle_file_cache_is_free(process, cached):
    found = process({"a/b": (None, 1)})
    folder = found / "c group/a/b"
    lines = [f"active_file {GB // 4}", f"inactive_file {cached}"]
    if (folder / "memory.limit_in_bytes").exists():
        lines = ["inactive_file 7", *(f"total_{line}" for line in lines)]
    (folder / "memory.stat").write_text("\n".join(lines) + "\n")
    assert free_memory(found) == cached
