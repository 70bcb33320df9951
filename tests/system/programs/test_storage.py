# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernel's NVMe over Fabrics, NFS, iSER and SRP, set up as Documentation/storage.md says."""

import itertools
import re
import time

import pytest

from harness.fetch import packages
from harness.guest import drivers
from support import cuts, fio, stock, storage, verbs
from support.fio import verify
from support.storage import carrying, kernel_resources
from support.user_qp import UserQp
from wire.peer import agent

pytestmark = pytest.mark.networks("side_by_side")
also_two_guests = pytest.mark.networks("side_by_side", stock.long("two_guests"))


@pytest.fixture(scope="session")
def tools():
    return packages.storage_tools()


@pytest.fixture
def serve(tools, pair):
    with storage.Storage(pair, tools) as both_ends:
        yield both_ends


@pytest.mark.every_kernel
@also_two_guests
@pytest.mark.roce(quick=True)
def test_nvme(pair, serve, soak):
    verify(pair, serve.nvme(), soak)


@pytest.mark.long
@pytest.mark.parametrize("name, value", [("crc", 0), ("strict", 1)])
@pytest.mark.roce
def test_nvme_with_parameter(pair, serve, guest, soak, name, value):
    drivers.set_parameters(guest, **{name: value})
    verify(pair, serve.nvme(), soak)


@pytest.mark.long
@pytest.mark.roce
def test_nvme_with_shared_receive_queues(pair, serve, guest, soak):
    guest.run("modprobe -r nvmet_rdma && modprobe nvmet_rdma use_srq=1 srq_size=256")
    guest.undo.callback(guest.run, ["rmmod", "nvmet_rdma"])
    disk = serve.nvme()
    assert "nvmet_rdma" in guest.run(["rdma", "resource", "show", "srq"]).stdout
    verify(pair, disk, soak)


@pytest.mark.kernels("6.12")
@pytest.mark.parametrize("end", [
    pytest.param("client", id="siw_initiates"), stock.long("server", id="siw_responds")])
@stock.uses_siw
@pytest.mark.long_in_guests
def test_nvme_against_siw(pair, serve, soak, end):
    drivers.attach(getattr(pair, end), "siw")
    verify(pair, serve.nvme(), soak)


@also_two_guests
@pytest.mark.roce
def test_nfs(pair, serve, soak):
    verify(pair, serve.nfs(), soak, direct=False)

    # A listing this long comes back in a reply chunk, which file data never uses.
    names = [f"{number:0200}" for number in range(100)]
    pair.server.run(["touch", *names], cwd=storage.FOLDER)
    assert pair.client.listdir("/mnt") == [*names, "file"]


@pytest.mark.long_in_guests
@also_two_guests
@pytest.mark.roce
def test_iser(pair, serve, soak):
    verify(pair, serve.iser(), soak)


@pytest.mark.long
@also_two_guests
@pytest.mark.roce
def test_srp(pair, serve, soak):
    verify(pair, serve.srp(), soak)


def expect_same_over_tcp(pair, disk):
    """It must read what was written over RDMA, and no RDMA device may carry that."""
    def digest(node, path):
        return node.run(f"dd if={path} iflag=direct bs=1M count=6 | md5sum").stdout

    before = stock.placed(pair)
    assert digest(pair.client, disk) == digest(pair.server, storage.BACKING)
    assert stock.placed(pair) - before < fio.MIB


@also_two_guests
@pytest.mark.roce(only=True)
def test_nvme_shares_its_port_with_tcp(pair, serve):
    disk = serve.nvme()
    serve.add_nvme_tcp()
    verify(pair, disk, soak=False)
    serve.disconnect_nvme()
    expect_same_over_tcp(pair, serve.connect_nvme(transport="tcp"))


@also_two_guests
@pytest.mark.roce(only=True)
def test_iser_shares_its_port_with_tcp(pair, serve):
    disk = serve.iser(beside_tcp=True)
    same_disk = serve.log_in_over_tcp()
    verify(pair, disk, soak=False)
    expect_same_over_tcp(pair, same_disk)


@pytest.mark.long
@pytest.mark.roce
@pytest.mark.parametrize("protocol, cut", [
    *itertools.product(["nvme", "nfs", "iser"], [cuts.silence, cuts.reset, cuts.link_down]),
    # With no route, ib_srp keeps the id of a connection that it has given up.
    ("srp", cuts.silence), ("srp", cuts.reset)])
def test_idle_drivers_hear_of_a_lost_peer(pair, serve, guest, protocol, cut):
    """No timer of the drivers' own ends this soon, and ib_cm has no keep-alive."""
    drivers.set_parameters(guest, peer_timeout=2 * guest.kernel.slowdown)
    path = serve.nvme("--keep-alive-tmo 600") if protocol == "nvme" else getattr(serve, protocol)()
    # ib_srpt keeps a connection until TIMEWAIT_EXIT, which iWARP does not have.
    nodes = [node for node in pair
             if protocol != "srp" or node.has_roce_link or node is pair.client]
    storage.expect_hang_up(pair, cut, 10, nodes)
    with carrying(pair, fio.MIB):
        fio.write_and_verify(pair.client, path, 2, direct=protocol != "nfs")


@pytest.mark.long
@pytest.mark.roce
def test_idle_srp_fails_to_reconnect_at_first(pair, serve):
    """It then takes back all its buffers, and must not reap them again from the old CQ."""
    client, disk = pair.client, serve.srp()
    name, = client.listdir("/sys/class/srp_remote_ports")
    with cuts.link_down(pair, client):
        client.guest.until("failure to reconnect", lambda: int(
            client.read(f"/sys/class/srp_remote_ports/{name}/failed_reconnects")), 10)
    verify(pair, disk, soak=False)


@pytest.mark.parametrize("cut, end", [(cuts.link_down, "client"),
                                      stock.long(cuts.link_down, "server"),
                                      stock.long(cuts.silence, "client")])
@pytest.mark.roce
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
@pytest.mark.parametrize("protocol", ["nfs", "iser", "srp"])
@pytest.mark.roce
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
@pytest.mark.roce
def test_iser_hears_of_a_cut_by_a_completion(pair, serve, guest):
    """If it hears from rdma_cm first, it fails a command in about one cut of twenty."""
    load = fio.Load(pair.client, serve.iser())
    with verbs.expect_in_log(guest, "failure: fatal error"), cuts.link_down(pair, pair.client):
        time.sleep(0.5)
    load.finish()


@pytest.mark.long_in_guests
@pytest.mark.roce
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
@pytest.mark.roce
def test_removal_under_nvme(pair, serve, guest, soak, end, newer):
    # The module that was loaded last is the first to hear of the removal.
    if newer == "nvme":
        guest.run("for name in nvme_rdma nvmet_rdma; do "
                  "test ! -e /sys/module/$name || rmmod $name || exit; done")
    else:
        guest.run(["modprobe", "--all", "nvme_rdma", "nvmet_rdma"])
        drivers.unload(guest, "zwarp")
        for node in pair:
            drivers.attach(node, node.driver)
    node = getattr(pair, end)
    load = fio.Load(pair.client, serve.nvme())
    node.run(["rdma", "link", "delete", node.device], timeout=5)
    assert node.device not in node.listdir("/sys/class/infiniband")

    if end == "client":
        # The disk shrinks to nothing, so fio may also verify buffers that no read has filled.
        assert load.fio.wait(check=False).status > 0
        assert pair.client.listdir("/sys/class/nvme") == []
        if soak:
            drivers.attach(node, node.driver)
            verify(pair, serve.connect_nvme(), soak=False)
    else:
        drivers.attach(node, node.driver)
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
@pytest.mark.roce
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


@pytest.mark.long
@pytest.mark.roce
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
    domains = kernel_resources(client, "pd")
    assert len(domains) == 1 + client.has_roce_link  # NVMe's, and QP1's

    # A read that cannot leave keeps its registration, which starts at address 0, valid.
    with cuts.silence(pair, client):
        reader = client.spawn(f"dd if={disk} iflag=direct bs={size} count=1 | cmp - /run/expected")
        region, = client.guest.until("registration", lambda: [
            each for each in kernel_resources(client, "mr") if each["mrlen"] == size])
        keys = [*(domain["local_dma_lkey"] for domain in domains), region["rkey"]]
        for key in (int(each, 16) for each in keys):
            for opcode in (*transfers, agent.WR_SEND):
                assert user.attempt(opcode, local=(0, key)) == agent.LOC_PROT_ERR
            for opcode in transfers:
                assert user.attempt(opcode, remote=(0, key)) == agent.REM_ACCESS_ERR
            for opcode in (agent.WR_LOCAL_INV, agent.WR_SEND_WITH_INV):
                assert user.attempt(opcode, remote=(0, key)) != agent.SUCCESS
        assert reader.status is None

    reader.wait()
    assert pair.server.counter("terminates_received") == 0
