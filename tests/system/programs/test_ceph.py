# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A Ceph monitor, an OSD and their clients, which all speak over RDMA."""

import random
import sys
import uuid

import pytest

from harness.fetch import packages
from support import stock

pytestmark = [*stock.engine_alone, pytest.mark.long]

# Only the first line is about RDMA. The others fit a cluster in one folder, without installing it.
SETTINGS = """[global]
ms_type = async+rdma
fsid = {fsid}
mon_host = v2:{address}:3300
public_network = {address}/32
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
osd_objectstore = memstore
osd_pool_default_size = 1
run_dir = {folder}
mon_data = {folder}/mon
osd_data = {folder}/osd
crash_dir = {folder}
log_file =
mon_cluster_log_file =
mon_data_avail_crit = 0
erasure_code_dir = {libraries}/ceph/erasure-code
plugin_dir = {libraries}/ceph
osd_class_dir = {libraries}/rados-classes
"""


def test_put_and_get(pair):
    server, client = pair
    usr, folder = packages.ceph(), server.guest.shared
    content = random.randbytes(10_000_003)
    (folder / "put").write_bytes(content)
    (folder / "ceph.conf").write_text(SETTINGS.format(
        fsid=uuid.uuid4(), address=server.ipv4, folder=folder,
        libraries=next(usr.glob("lib/*/rados-classes")).parent))
    options = {"cwd": folder}

    def ceph(*words):
        return client.run(["env", sys.executable, usr / "bin/ceph", *words], **options).stdout

    server.run([usr / "bin/ceph-mon", "-i", "a", "--mkfs"], **options)
    server.wait_for_listener(3300, server.spawn([usr / "bin/ceph-mon", "-i", "a", "-f"], **options))
    osd = uuid.uuid4()
    number = ceph("osd", "new", osd).strip()
    server.run(["mkdir", "osd"], **options)
    daemon = [usr / "bin/ceph-osd", "-i", number, "--osd-uuid", osd]
    server.run([*daemon, "--mkfs"], **options)
    server.spawn([*daemon, "-f"], **options)
    ceph("osd", "pool", "create", "pool", 1)

    for verb, receiver in [("put", server), ("get", client)]:
        with stock.placing([receiver], len(content)):
            client.run([usr / "bin/rados", "-p", "pool", verb, "object", verb], **options)
    assert (folder / "get").read_bytes() == content
