# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The verbs end of a connection: drives `verbs-test agent` (tests/verbs/agent.cpp)."""

import shlex
import subprocess
from typing import NamedTuple, Union

# As in <infiniband/verbs.h>.
LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC, MW_BIND = 1, 2, 4, 8, 16
ALL_RIGHTS = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ
WR_WRITE, WR_WRITE_WITH_IMM, WR_SEND, WR_SEND_WITH_IMM, WR_READ = 0, 1, 2, 3, 4
WR_COMPARE_SWAP, WR_FETCH_ADD, WR_LOCAL_INV, WR_SEND_WITH_INV = 5, 6, 7, 9
SIGNALED, SOLICITED = 2, 4
SUCCESS, LOC_LEN_ERR, LOC_QP_OP_ERR, LOC_PROT_ERR, FLUSH_ERR, REM_ACCESS_ERR = 0, 1, 2, 4, 5, 10
REM_INV_REQ_ERR, REM_OP_ERR, RETRY_EXC_ERR, RNR_RETRY_EXC_ERR = 9, 11, 12, 13
WC_RECV, WC_RECV_RDMA_WITH_IMM = 128, 129
WC_GRH, WC_WITH_IMM, WC_WITH_INV = 1, 2, 8
RC, UC, UD = 2, 3, 4
QP_FATAL, QP_ACCESS_ERR = 1, 3


class Region(NamedTuple):
    number: int
    address: int
    key: int


class Completion(NamedTuple):
    length: int
    opcode: int
    flags: int
    immediate: int  # as a big-endian number
    source_qp: int


class Agent:
    def __init__(self, program: str, host: str, port: int) -> None:
        self._process = subprocess.Popen(
            [*shlex.split(program), "--passive", host, "--port", str(port), "agent"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._answer("start")

    def close(self) -> None:
        self._process.communicate()
        assert self._process.returncode == 0, "the agent failed"

    def call(self, command: str, *arguments: Union[int, str, bytes]) -> list[str]:
        words = ["x" + each.hex() if isinstance(each, bytes) else str(each) for each in arguments]
        self._say(" ".join([command, *words]) + "\n")
        return self._answer(command)

    def _say(self, line: str) -> None:
        assert self._process.stdin
        self._process.stdin.write(line)
        self._process.stdin.flush()

    def _hear(self) -> str:
        assert self._process.stdout
        return self._process.stdout.readline()

    def _answer(self, command: str) -> list[str]:
        line = self._hear()
        assert line.startswith("ok"), f"{command}: {line.strip() or 'the agent ended'}"
        return line.split()[1:]

    def request(self) -> bytes:
        """Wait for a connection request, and return its private data."""
        return bytes.fromhex(self.call("request")[0][1:])

    def expect_event(self, name: str) -> bytes:
        """Wait for an rdma_cm event, and return its private data."""
        found, data = self.call("event")
        assert found == "RDMA_CM_EVENT_" + name, f"{found} in place of {name}"
        return bytes.fromhex(data[1:])

    def expect_async_event(self, kind: int) -> None:
        found = int(self.call("async")[0])
        assert found == kind, f"asynchronous event {found} in place of {kind}"

    def create_qp(self, kind: int) -> int:
        """Make a QP that is not for rdma_cm, and return its number."""
        return int(self.call("qp", kind)[0])

    def region(self, contents: bytes, rights: int = ALL_RIGHTS, other_pd: bool = False,
               page_offset: int = 4089) -> Region:
        return Region(*map(int, self.call("region", rights, int(other_pd), contents, page_offset)))

    def load(self, region: Region) -> bytes:
        return bytes.fromhex(self.call("load", region.number)[0][1:])

    def post(self, opcode: int, local: Region, address: int = 0, key: int = 0,
             flags: int = 0, immediate: int = 0, operand: int = 0, swap: int = 0) -> None:
        """Post a request for all of a region, whose number is also the request's id."""
        self.call("post", local.number, opcode, SIGNALED | flags, local.number, address, key,
                  immediate, operand, swap)

    def receive(self, local: Region) -> None:
        self.call("receive", local.number, local.number)

    def expect_completion(self, queue: str, local: Region, status: int = SUCCESS) -> Completion:
        """Take a completion from "send" or "receive"."""
        number, found, *rest = map(int, self.call("completion", queue))
        assert (number, found) == (local.number, status), \
            f"{queue} {number} has status {found}; expected {local.number} with {status}"
        return Completion(*rest)
