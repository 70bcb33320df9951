# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the user-level engine shows in /sys/class and /dev."""

import ipaddress
import sys

import pytest

from support import verbs

pytestmark = [pytest.mark.kernels(), pytest.mark.user_level("side_by_side")]

DEVICES = "/sys/class/infiniband"
UVERBS = "/sys/class/infiniband_verbs"
PORT = f"{DEVICES}/zwarp0/ports/1"
PYTHON = ["env", sys.executable, "-I", "-c"]

SHELL_READER = """
top=$1
ls -R "$top"; ls -ld "$top"/uverbs0/* | cut -c1-10; ls "${top%/*}" | grep infiniband_
echo "$top"/*/i* "${top%?}"?/abi*; find "$top" -type f; grep -r . "$top"
for test in -e -d -f -r -w -c; do [ $test "$top/uverbs0" ] && echo $test; done
read -r line <"$top//uverbs1/./ibdev"; echo "$line"
readlink -f "$top/uverbs0/../uverbs1/dev"; realpath "$top/uverbs0/device/"
cd "${top%/*}"; cat infiniband_verbs/abi_version
cd infiniband_verbs/uverbs0; echo *; cat ibdev ../uverbs1/ibdev; env pwd; find . -name dev_port
cd -P ..; pwd -P; ls; cd /usr; ls -d bin
"""
PYTHON_READER = """
import glob, os, pathlib, subprocess, sys
top = pathlib.Path(sys.argv[1])
print(*glob.glob(f"{top}/**", recursive=True), sep="\\n")
for path in top.rglob("*"):
    print(path.resolve(), path.is_dir() or path.read_text())
for folder, folders, files, fd in os.fwalk(top):
    print(folder, sorted(folders), sorted(files), sorted(os.listdir(fd)))
print(subprocess.check_output(["cat", "ibdev"], cwd=top / "uverbs1"))
"""
READERS = {"c": ["build/tests/programs/folder_reader"], "dash": ["dash", "-c", SHELL_READER, "-"],
           "bash": ["bash", "-c", SHELL_READER, "-"], "python": [*PYTHON, PYTHON_READER]}


def files_in(guest, folder):
    """Those that can be read, by their paths from there."""
    lines = guest.run(f"cd {folder} && grep -rs . *", check=False).stdout.splitlines()
    return dict(line.split(":", 1) for line in lines)


@pytest.mark.parametrize("reader", READERS)
def test_folder_reads_as_a_real_copy_does(pair, reader):
    guest = pair.server.guest
    copy = guest.shared / f"copy-{reader}"
    guest.run(f"mkdir {copy} && cp -r {UVERBS} {copy}")
    guest.undo.callback(guest.run, ["chmod", "-R", "u+w", copy])
    ours = guest.run([*READERS[reader], UVERBS])
    real = guest.run([*READERS[reader], copy / "infiniband_verbs"])
    assert "zwarp1" in ours.stdout and ours.stderr == ""
    assert (sorted(ours.stdout.splitlines())
            == sorted(real.stdout.replace(str(copy), "/sys/class").splitlines()))


@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED)
def test_library_reads_the_files(pair):
    guest = pair.server.guest
    read = guest.run([*PYTHON, f"""
import ctypes, os
into = ctypes.create_string_buffer(16)
library = ctypes.CDLL("libibverbs.so.1")
length = library.ibv_read_sysfs_file(b"{UVERBS}/uverbs1", b"ibdev", into, 16)
print(length, into.value.decode(), *sorted(os.listdir("{DEVICES}")), flush=True)
os._exit(0)
"""])
    assert read.output == "6 zwarp1 zwarp0 zwarp1\n"


@pytest.mark.parametrize("transport, node_type, gid_type", [
    ("roce", "1: CA", "RoCE v2"), ("ib", "1: CA", "IB/RoCE v1"),
    ("iwarp", "4: RNIC", "IB/RoCE v1")])
def test_files_agree_with_the_verbs(pair, transport, node_type, gid_type):
    guest = pair.server.guest
    guest.set_parameter("transport", transport)
    info = guest.run("ibv_devinfo -v -d zwarp0")
    device, port = files_in(guest, f"{DEVICES}/zwarp0"), files_in(guest, PORT)

    def reported(name):
        return info.expect(rf"\t{name}:\s+(\S+)")[1]

    for name in ("fw_ver", "node_guid", "sys_image_guid"):
        assert device[name] == reported(name)
    assert device["node_type"] == node_type
    assert device["device/net/veth0/dev_port"] == "0"
    assert (port["cap_mask"], port["link_layer"]) == (reported("port_cap_flags"), "Ethernet")
    assert (port["state"], port["phys_state"]) == ("4: ACTIVE", "5: LinkUp")
    assert (reported("active_width"), reported("active_speed")) == ("1X", "10.0")
    assert (port["rate"], port["lid"], port["pkeys/0"]) == ("10 Gb/sec (1X QDR)", "0x0", "0xffff")

    length = int(reported("gid_tbl_len"))
    assert f"gids/{length}" not in port
    assert port["gids/0"] == "0000:0000:0000:0000:0000:ffff:0a00:0001"
    for index in range(length):
        gid = ipaddress.ip_address(port[f"gids/{index}"])
        attributes = [port.get(f"gid_attrs/{name}/{index}") for name in ("types", "ndevs")]
        if f"GID[{index:3}]" in info.stdout:
            assert gid == ipaddress.ip_address(info.expect(rf"GID\[ *{index}\]:\s+([^,\s]+)")[1])
            assert attributes == [gid_type, "veth0"]
        else:
            assert gid.is_unspecified and attributes == [None, None]
    # As with the kernel's, opening it works.
    empty = guest.run(f"cat <{PORT}/gid_attrs/types/{length - 1}", check=False)
    assert empty.stderr == "cat: -: Invalid argument\n"


def test_device_nodes(pair):
    shown = pair.server.guest.run(f"""set -e; cd /dev; ls | grep infiniband
        for node in infiniband/*; do
            test -c $node -a -r $node -a -w $node; : <>$node; echo $node
        done
        stat -c %Hr:%Lr infiniband/uverbs1; cat {UVERBS}/uverbs1/dev""")
    assert shown.output.split() == ["infiniband", "infiniband/rdma_cm", "infiniband/uverbs0",
                                    "infiniband/uverbs1", "231:193", "231:193"]


def test_each_process_sees_its_own_devices_as_they_are_now(pair):
    guest = pair.server.guest
    shown = guest.run(f"ZWARP_NETDEV=veth1 sh -c 'cd {DEVICES}; echo */device/net/*'")
    assert shown.output == "zwarp0/device/net/veth1\n"
    wrong = guest.run(f"ZWARP_NETDEV=absent cat {PORT}/state", check=False)
    assert 'ZWARP_NETDEV names "absent"' in wrong.stderr and "No such device" in wrong.stderr

    shell = guest.spawn(f"while read -r _; do read -r state <{PORT}/state; echo $state; done",
                        stdin="pipe")
    shell.send(b"\n")
    shell.expect("4: ACTIVE")
    pair.server.ip("link set veth0 down")
    shell.send(b"\n")
    shell.expect("1: DOWN")


def test_hides_the_hosts_devices_and_leads_to_the_interfaces_hardware(pair):
    """The host's /sys is a mock. In it, veth1 is the name of another namespace's interface."""
    guest = pair.server.guest
    hardware = "/sys/devices/pci0000:00/0000:00:03.0"
    shown = guest.run([sys.executable, "-I", "-c", "import os, sys; os.execvp('unshare', sys.argv)",
                       "--mount", "sh", "-ec", f"""
        mount -t tmpfs none /sys
        mkdir -p {DEVICES}/mlx5_0 {hardware}/net/veth0 /sys/class/net/veth0 /sys/class/net/veth1
        for name in veth0 veth1; do
            ln -s {hardware} /sys/class/net/$name/device
            ip -brief link show veth0 | grep -oE '(..:){{5}}..' >/sys/class/net/$name/address
        done
        exec "$@" """, "-", *guest.launcher(), "sh", "-c", f"""
        ls /sys/class; cd {DEVICES}; ls; test -e mlx5_0 && echo mlx5_0
        realpath zwarp0/device zwarp1/device; find zwarp0 -type l; echo */device/net/*"""])
    assert shown.output.split() == [
        "infiniband", "infiniband_verbs", "net", "zwarp0", "zwarp1", hardware,
        f"{DEVICES}/zwarp1/device", "zwarp0/device", "zwarp0/device/net/veth0",
        "zwarp1/device/net/veth1"]


def test_leaves_no_thread_descriptor_child_or_file(pair):
    guest = pair.server.guest
    shown = guest.run([*PYTHON, f"""
import os
def state():
    return [sorted(os.listdir(each)) for each in ("/proc/self/task", "/proc/self/fd")]
before = state()
os.chdir("{PORT}")
assert open("link_layer").read() == "Ethernet\\n" and os.listdir("gids")
assert state() == before
try:
    os.wait()
except ChildProcessError:
    print(os.readlink("/proc/self/cwd"), flush=True)
os.kill(os.getpid(), 9)
"""], check=False)
    stand_in = shown.expect(r"^(/.*) \(deleted\)$")[1]
    guest.run(["test", "!", "-e", stand_in])


def test_other_paths_are_the_hosts(pair):
    guest = pair.server.guest
    shown = guest.run(f"""cd {guest.shared}; umask 027; mkdir -p dev/infiniband
        echo mine >dev/infiniband/uverbs0; cat dev/infiniband/*; stat -c %a dev/infiniband/*
        cd dev; ls . infiniband; ls /sys/class/infiniband_mad /dev/infiniband0 2>&1 | wc -l""")
    assert shown.output.split() == "mine 640 .: infiniband infiniband: uverbs0 2".split()


def test_ucx_finds_the_devices(pair):
    found = pair.server.guest.run("ucx_info -d")
    for transport in ("rc_verbs", "ud_verbs"):
        found.expect(rf"Transport: {transport}\n#\s+Device: zwarp1:1")
