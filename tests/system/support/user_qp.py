# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Drives `verbs-test agent` in a guest, from the test itself."""

from support import verbs
from wire.peer import agent


class UserQp(agent.Agent):
    """A process on a node, with one QP at a time."""

    def __init__(self, node, port):
        self._address = node.ipv4
        self._process = node.spawn(
            [verbs.PROGRAM, "--passive", node.ipv4, "--port", port, "agent"], stdin="pipe")
        self._answers = 0
        self._answer("start")

    def close(self):
        self._process.close_input()
        self._process.wait()

    def _say(self, line):
        self._process.send(line.encode())

    def _hear(self):
        self._answers += 1
        return self._process.expect(rf"\A(?:(.*)\n){{{self._answers}}}")[1]

    def attempt(self, opcode, local=None, remote=None):
        """Return a request's status, on a QP that is connected to itself.

        An (address, key) stands in for a region of its own.
        """
        self.call("join", self._address, self.create_qp(agent.RC))
        near, far = self.region(b"n" * 512), self.region(b"f" * 512)
        self.receive(far)
        if local:
            self.call("borrow", *local)
        self.post(opcode, near, *(remote or (far.address, far.key)))
        status = int(self.call("completion", "send")[1])
        if status != agent.SUCCESS:
            assert self.load(near) == b"n" * 512
            assert opcode == agent.WR_SEND_WITH_INV or self.load(far) == b"f" * 512
        self.call("reset")
        return status
