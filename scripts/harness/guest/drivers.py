# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The RDMA drivers that a guest can run: zwarp, and the kernel's siw and rxe as its peers."""

from pathlib import Path

from .. import build
from ..cli import progress
from ..fetch import kernel_source
from ..fetch.kernels import Kernel
from .guest import Guest
from .network import Node
from .sandbox import Sandbox

# The module's two types of link.
OWN = ("zwarp", "zwarp_roce")
# siw-gso is siw with its try_gso constant switched on, which gives its best speed.
NAMES = (*OWN, "siw", "siw-gso", "rxe")
PREREQUISITE = "rdma_ucm"
PARAMETERS = "/sys/module/zwarp/parameters"


def prepare(driver: str, kernel: Kernel) -> None:
    """Do the building that load() needs, so that a failure costs no boot."""
    if driver in OWN:
        progress(f"Building zwarp for Linux {kernel.release}")
        build.make("all", *build.for_kernel(kernel))
    elif driver != "rxe":
        _siw_module(driver, kernel)


def load(guest: Guest, driver: str, **parameters: object) -> None:
    """Load a driver until the guest is next restored. rxe takes no parameters."""
    insert(guest, driver, **parameters)
    guest.undo.callback(unload, guest, driver)


def insert(guest: Guest, driver: str, **parameters: object) -> None:
    """Load a driver for good."""
    settings = [f"{name}={value}" for name, value in parameters.items()]
    if driver == "rxe":
        guest.run(["modprobe", "--all", PREREQUISITE, "rdma_rxe"])
    else:
        driver = _family(driver)
        if driver not in guest.installed:
            guest.run(["modprobe", PREREQUISITE])
            guest.installed[driver] = _install(guest, driver)
        guest.run(["insmod", guest.installed[driver], *settings])


def unload(guest: Guest, driver: str) -> None:
    """Remove a driver, if it is loaded, and with it its devices."""
    if not is_loaded(guest, driver):
        return
    if driver not in OWN:
        for device in guest.listdir("/sys/class/infiniband"):
            if device.startswith(_link_type(driver)):
                guest.run(["rdma", "link", "delete", device])
    guest.run(["rmmod", _module_name(driver)])


def is_loaded(guest: Guest, driver: str) -> bool:
    return f"\n{_module_name(driver)} " in "\n" + guest.read("/proc/modules")


def attach(node: Node, driver: str) -> None:
    """Give a node a device of this driver in place of the one it has, loading it if need be."""
    if not is_loaded(node.guest, driver):
        load(node.guest, driver)
    if node.device in node.guest.listdir("/sys/class/infiniband"):
        node.run(["rdma", "link", "delete", node.device])
    kind = _link_type(driver)
    if kind == "siw":
        # It cannot connect from a port that an earlier program has left in TIME-WAIT.
        node.sysctl("net.ipv4.ip_local_port_range", "8000 18000")
    node.driver = driver
    node.device = f"{_family(kind)}{node.index}"
    node.run(["rdma", "link", "add", node.device, "type", kind, "netdev", node.netdev])


def set_parameters(guest: Guest, **parameters: int) -> None:
    """Change zwarp's module parameters, for connections made from now on."""
    for name, value in parameters.items():
        if isinstance(guest, Sandbox):
            guest.set_parameter(name, int(value))
        else:
            guest.write(f"{PARAMETERS}/{name}", int(value))


def _family(driver: str) -> str:
    """Both of zwarp's types share a module, and their devices' names."""
    return "zwarp" if driver in OWN else driver


def _link_type(driver: str) -> str:
    return driver.removesuffix("-gso")


def _module_name(driver: str) -> str:
    return "rdma_rxe" if driver == "rxe" else _family(_link_type(driver))


def _install(guest: Guest, driver: str) -> str:
    """Bring a driver into the guest, and return the path of its module there."""
    if driver not in OWN:
        guest.run(["modprobe", "libcrc32c"])
        copy = guest.shared / f"{driver}.ko"
        copy.write_bytes(_siw_module(driver, guest.kernel).read_bytes())
        return str(copy)
    root = guest.shared / "zwarp"
    build.stage(guest.kernel, root)
    # Folder by folder, because /lib may be a link.
    for folder in root.iterdir():
        guest.run(["cp", "-rT", "--remove-destination", folder, f"/{folder.name}/"])
    return f"/lib/modules/{guest.kernel.release}/extra/zwarp.ko"


def _siw_module(driver: str, kernel: Kernel) -> Path:
    return kernel_source.siw_module(kernel, try_gso=driver == "siw-gso")
