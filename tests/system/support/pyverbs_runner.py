# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs rdma-core's tests in a guest, and prints each outcome as a line of JSON.

usage: pyverbs_runner.py DEVICE GID_INDEX NETDEV [TEST_TO_LEAVE_OUT...]

The suite's package "tests", its folder and pyverbs must be on PYTHONPATH.
"""

import json
import random
import sys
import unittest

import tests
from args_parser import parser
from tests.base import RDMATestCase


def name_of(test):
    return test.id().removeprefix("tests.")


class Reporter(unittest.TestResult):
    def startTest(self, test):
        self.outcome = ("pass", "")
        random.seed(test.id())  # many tests draw their sizes and flags

    def addSkip(self, test, reason):
        self.outcome = ("skip", reason)

    def addFailure(self, test, err):
        print(test.id(), self._exc_info_to_string(err, test), sep="\n", file=sys.stderr)
        self.outcome = ("fail", str(err[1]))

    addError = addFailure

    def stopTest(self, test):
        print(json.dumps([name_of(test), *self.outcome]), flush=True)


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def main():
    device, gid, netdev, *left_out = sys.argv[1:]
    sys.argv[1:] = ["--dev", device, "--gid", gid]
    parser.parse_args()

    # The suite looks for the netdev under a PCI parent in sysfs, and without it skips rdma_cm.
    addresses = RDMATestCase.get_ip_mac_address(netdev)
    RDMATestCase._get_ip_mac = lambda self, *port: self.args.append([*port, *addresses])

    unittest.TestSuite(
        test for test in each_test(unittest.defaultTestLoader.loadTestsFromModule(tests))
        if name_of(test) not in left_out).run(Reporter())


if __name__ == "__main__":
    main()
