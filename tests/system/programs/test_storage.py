# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernel's NVMe over Fabrics, NFS and iSER, set up as Documentation/storage.md says."""

import json
import re
import time
from contextlib import contextmanager

import pytest

from harness.fetch import packages
from harness.guest import drivers
from support import cuts, fio, stock, storage, verbs
from support.user_qp import UserQp
from wire.peer import agent

pytestmark = pytest.mark.networks("side_by_side")


@pytest.fixture(scope="session")
def tools():
    return packages.storage_tools()


@pytest.fixture
def serve(tools, pair):
    with storage.Storage(pair, tools) as both_ends:
        yield both_ends
        for process in pair.client.guest.processes:  # after a failure, it holds the disk open
            if process.argv[0] == "fio" and process.status is None:
                process.kill()
                process.wait(check=False)


@contextmanager
def carrying(pair, least):
    """Each end's device must place this many bytes.

    Other drivers have no such counter. With them, the bytes must at least cross the link.
    """
    def counts():
        return [node.counter("rx_placed_bytes") if node.device.startswith("zwarp")
                else node.link_bytes() for node in pair]

    before = counts()
    yield
    carried = [after - start for after, start in zip(counts(), before)]
    assert min(carried) >= least, carried


def expect_no_errors(pair):
    for node in pair:
        if node.device.startswith("zwarp"):
            for name in ("crc_errors", "terminates_sent", "terminates_received"):
                assert node.counter(name) == 0, f"{node.device} counts {name}"


def verify(pair, path, soak, **options):
    mib = 32 if soak else 6
    with carrying(pair, mib * fio.MIB):
        fio.write_and_verify(pair.client, path, mib, **options)
    expect_no_errors(pair)


@pytest.mark.every_kernel
def test_nvme(pair, serve, soak):
    verify(pair, serve.nvme(), soak)


@pytest.mark.long
@pytest.mark.parametrize("name, value", [("crc", 0), ("strict", 1)])
def test_nvme_with_parameter(pair, serve, guest, soak, name, value):
    drivers.set_parameters(guest, **{name: value})
    verify(pair, serve.nvme(), soak)


@pytest.mark.long
def test_nvme_with_shared_receive_queues(pair, serve, guest, soak):
    guest.run("modprobe -r nvmet_rdma && modprobe nvmet_rdma use_srq=1 srq_size=256")
    guest.undo.callback(guest.run, ["rmmod", "nvmet_rdma"])
    disk = serve.nvme()
    assert "nvmet_rdma" in guest.run(["rdma", "resource", "show", "srq"]).stdout
    verify(pair, disk, soak)


@pytest.mark.kernels("6.12")
@pytest.mark.parametrize("end", [
    pytest.param("client", id="siw_initiates"),
    pytest.param("server", id="siw_responds", marks=[pytest.mark.long, stock.siw_responds])])
@pytest.mark.long_in_guests
def test_nvme_against_siw(pair, serve, soak, end):
    drivers.attach(getattr(pair, end), "siw")
    verify(pair, serve.nvme(), soak)


def test_nfs(pair, serve, soak):
    verify(pair, serve.nfs(), soak, direct=False)

    # A listing this long comes back in a reply chunk, which file data never uses.
    names = [f"{number:0200}" for number in range(100)]
    pair.server.run(["touch", *names], cwd=storage.FOLDER)
    assert pair.client.listdir("/mnt") == [*names, "file"]


@pytest.mark.long_in_guests
def test_iser(pair, serve, soak):
    verify(pair, serve.iser(), soak)


@pytest.mark.parametrize("cut, end", [(cuts.link_down, "client"),
                                      stock.long(cuts.link_down, "server"),
                                      stock.long(cuts.silence, "client")])
def test_nvme_resumes_after_a_cut(pair, serve, soak, cut, end):
    load = fio.Load(pair.client, serve.nvme())
    for _ in range(2 if soak else 1):
        with cut(pair, getattr(pair, end)):
            pair.client.guest.until("loss of the controller", lambda: not serve.nvme_is_live())
            time.sleep(4 if soak else 1.5)  # for attempts to reconnect, which must fail
            assert not serve.nvme_is_live()
        with carrying(pair, 1):
            load.expect_progress()
    load.finish()


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["nfs", "iser"])
def test_others_resume_after_a_cut(pair, serve, soak, protocol):
    path = getattr(serve, protocol)()
    if protocol == "nfs":
        pair.client.run(["truncate", "--size", f"{storage.DISK_MIB}M", path])
    load = fio.Load(pair.client, path)
    for node in pair if soak else [pair.client]:
        with cuts.link_down(pair, node):
            time.sleep(4)
        with carrying(pair, 1):
            load.expect_progress()
    load.finish()


@pytest.mark.long
def test_iser_hears_of_a_cut_by_a_completion(pair, serve, guest):
    """If it hears from rdma_cm first, it fails a command in about one cut of twenty."""
    load = fio.Load(pair.client, serve.iser())
    with verbs.expect_in_log(guest, "failure: fatal error"), cuts.link_down(pair, pair.client):
        time.sleep(0.5)
    load.finish()


@pytest.mark.long_in_guests
def test_nvme_resets(pair, serve, soak):
    load = fio.Load(pair.client, serve.nvme())
    for _ in range(50 if soak else 2):
        # It returns once the controller is live again, and fails if the first attempt did.
        pair.client.write(f"{serve.controller}/reset_controller", 1)
        load.expect_progress()
    load.finish()


@pytest.mark.parametrize("end, newer", [
    ("client", "nvme"), stock.long("client", "zwarp"),
    stock.long("server", "nvme"), stock.long("server", "zwarp")])
def test_removal_under_nvme(pair, serve, guest, soak, end, newer):
    # The module that was loaded last is the first to hear of the removal.
    if newer == "nvme":
        guest.run("for name in nvme_rdma nvmet_rdma; do "
                  "test ! -e /sys/module/$name || rmmod $name || exit; done")
    else:
        guest.run(["modprobe", "--all", "nvme_rdma", "nvmet_rdma"])
        drivers.unload(guest, "zwarp")
        for node in pair:
            drivers.attach(node, "zwarp")
    node = getattr(pair, end)
    load = fio.Load(pair.client, serve.nvme())
    node.run(["rdma", "link", "delete", node.device], timeout=5)
    assert node.device not in node.listdir("/sys/class/infiniband")

    if end == "client":
        # The disk shrinks to nothing, so fio may also verify buffers that no read has filled.
        assert load.fio.wait(check=False).status > 0
        assert pair.client.listdir("/sys/class/nvme") == []
        if soak:
            drivers.attach(node, "zwarp")
            verify(pair, serve.connect_nvme(), soak=False)
    else:
        drivers.attach(node, "zwarp")
        node.run("cd /sys/kernel/config/nvmet && rm ports/1/subsystems/* && "
                 "ln -s $PWD/subsystems/* ports/1/subsystems/")
        load.finish()


def numbers(guest, path):
    """Return /proc/vmstat or /proc/meminfo."""
    return {name: int(value) for name, value in re.findall(r"(\w+):? +(\d+)", guest.read(path))}


def leave_memory(guest, mib):
    """Take all but this much of a guest's memory out of use, as huge pages."""
    guest.write("/proc/sys/vm/drop_caches", 3)
    spare = (numbers(guest, "/proc/meminfo")["MemAvailable"] >> 10) - mib
    guest.sysctl("vm.nr_hugepages", spare // 2)
    assert numbers(guest, "/proc/meminfo")["MemAvailable"] >> 10 < mib + 16


# In two guests, since a target that is short of memory itself cannot store what it is sent.
@pytest.mark.long
@pytest.mark.networks("two_guests")
@pytest.mark.parametrize("how", ["swap", "page_cache"])
def test_nvme_under_reclaim(pair, serve, soak, how):
    guest, disk = pair.client.guest, serve.nvme()
    memory, excess = 40, 80 if soak else 24
    mib = memory + excess
    path = disk
    if how == "swap":
        path = "/dev/shm/ballast"
        # What the guest has in its memory file systems goes to swap too, and makes room.
        mib += numbers(guest, "/proc/meminfo")["Shmem"] >> 10
        guest.run(f"mkswap {disk} && swapon {disk}")
        serve.callback(guest.run, f"rm -f {path} && swapoff {disk}")
    leave_memory(guest, memory)

    before = numbers(guest, "/proc/vmstat")
    with carrying(pair, excess * fio.MIB):
        fio.write_and_verify(pair.client, path, mib, direct=False)
    after = numbers(guest, "/proc/vmstat")
    assert after["pgsteal_kswapd"] + after["pgsteal_direct"] > (
        before["pgsteal_kswapd"] + before["pgsteal_direct"])


def kernel_resources(node, kind):
    """Return what `rdma resource` says of the kernel's own objects on a node's device."""
    listing = node.run(["rdma", "-j", "resource", "show", kind, "dev", node.device]).stdout
    return [each for each in json.loads(listing) if "pid" not in each]


@pytest.mark.long
def test_kernel_keys_are_closed_to_users(pair, serve, port):
    client, size = pair.client, 49 << 12
    disk = serve.nvme("--keep-alive-tmo 120")
    client.run(f"head -c {size} /dev/urandom | tee /run/expected >{storage.BACKING} && "
               f"sync {storage.BACKING}")
    user = UserQp(client, port)
    serve.callback(user.close)
    transfers = agent.WR_WRITE, agent.WR_READ
    for opcode in (*transfers, agent.WR_SEND):
        assert user.attempt(opcode) == agent.SUCCESS
    domain, = kernel_resources(client, "pd")

    # A read that cannot leave keeps its registration, which starts at address 0, valid.
    with cuts.silence(pair, client):
        reader = client.spawn(f"dd if={disk} iflag=direct bs={size} count=1 | cmp - /run/expected")
        region, = client.guest.until("registration", lambda: [
            each for each in kernel_resources(client, "mr") if each["mrlen"] == size])
        for key in (int(domain["local_dma_lkey"], 16), int(region["rkey"], 16)):
            for opcode in (*transfers, agent.WR_SEND):
                assert user.attempt(opcode, local=(0, key)) == agent.LOC_PROT_ERR
            for opcode in transfers:
                assert user.attempt(opcode, remote=(0, key)) == agent.REM_ACCESS_ERR
            for opcode in (agent.WR_LOCAL_INV, agent.WR_SEND_WITH_INV):
                assert user.attempt(opcode, remote=(0, key)) != agent.SUCCESS
        assert reader.status is None

    reader.wait()
    assert pair.server.counter("terminates_received") == 0
