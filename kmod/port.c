// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A QP's number names a port, which is bound for as long as the QP exists. A TCP
 * port listens only while one of its QPs waits for its peer.
 */
#include <net/sock.h>

#include "caller.h"
#include "datagrams.h"
#include "device.h"
#include "port.h"
#include "rendezvous.h"
#include "settings.h"
#include "socket.h"

/* Guards this list, and each port's users. */
static DEFINE_MUTEX(ports_lock);
static LIST_HEAD(ports);

static bool is_ours(const struct net *net, int type, u16 number)
{
	struct zwk_port *port;

	list_for_each_entry(port, &ports, node)
		if (port->number == number && port->sock->type == type &&
		    net_eq(sock_net(port->sock->sk), net))
			return true;
	return false;
}

static struct socket *bind_free_port(struct zwk_port *port, int type, bool reuse)
{
	u32 count = port->range.last - port->range.first;
	u32 i, start = get_random_u32_below(count);
	struct socket *sock = ERR_PTR(-EADDRINUSE);

	for (i = 0; i < count && sock == ERR_PTR(-EADDRINUSE); i++) {
		port->number = port->range.first + (start + i) % count;
		if (!is_ours(port->device->net, type, port->number))
			sock = zwk_device_bind(port->device, type, port->number, reuse);
	}
	return sock;
}

/*
 * Listening beside its own earlier connections takes SO_REUSEADDR. On a socket that
 * does not listen, that would let anyone bind the port.
 */
static void set_shared(struct zwk_port *port, bool shared)
{
	lock_sock(port->sock->sk);
	port->sock->sk->sk_reuse = shared ? SK_CAN_REUSE : SK_NO_REUSE;
	release_sock(port->sock->sk);
}

static void stop_listening(struct zwk_port *port)
{
	if (!port->acceptor)
		return;
	zwk_acceptor_stop(port->acceptor);
	port->acceptor = NULL;
	set_shared(port, false);
	/* The socket stays bound. */
	kernel_sock_shutdown(port->sock, SHUT_RD);
}

static void close_if_unneeded(struct work_struct *item)
{
	struct zwk_port *port = container_of(item, struct zwk_port, closer);

	mutex_lock(&port->lock);
	if (!atomic_read(&port->waiting))
		stop_listening(port);
	mutex_unlock(&port->lock);
}

static struct zwk_port *open_port(struct zwk_device *device, int type,
				  struct zw_ports range)
{
	struct zwk_port *port = kzalloc(sizeof(*port), GFP_KERNEL_ACCOUNT);
	struct socket *sock;

	if (!port)
		return ERR_PTR(-ENOMEM);
	port->device = device;
	port->range = range;
	sock = bind_free_port(port, type, false);
	/* In a narrow range, our own closed connections may still hold every port. */
	if (sock == ERR_PTR(-EADDRINUSE) && type == SOCK_STREAM)
		sock = bind_free_port(port, type, true);
	if (IS_ERR(sock)) {
		kfree(port);
		return zwk_refuse(&device->ib, ERR_CAST(sock),
				  "cannot bind a port in %u-%u (see the ports parameter): %pe",
				  range.first, range.last, sock);
	}

	port->sock = sock;
	mutex_init(&port->lock);
	INIT_WORK(&port->closer, close_if_unneeded);
	set_shared(port, false);
	if (type == SOCK_DGRAM)
		zwk_inbox_start(&port->inbox, device, sock, zwk_datagram_unicast);
	list_add(&port->node, &ports);
	return port;
}

static struct zwk_port *find_or_open(struct zwk_device *device, int type)
{
	struct zw_ports range = zwk_settings_ports();
	struct zwk_port *port;

	lockdep_assert_held(&ports_lock);
	list_for_each_entry(port, &ports, node)
		if (port->device == device && port->sock->type == type &&
		    !memcmp(&port->range, &range, sizeof(range)) &&
		    port->users < zw_port_capacity(range, port->number))
			return port;
	return open_port(device, type, range);
}

struct zwk_port *zwk_port_get(struct zwk_device *device, int type)
{
	struct zwk_port *port;

	mutex_lock(&ports_lock);
	port = find_or_open(device, type);
	if (!IS_ERR(port))
		port->users++;
	mutex_unlock(&ports_lock);
	return port;
}

/* Under the lock to the end, so that the port is free when it is next looked for. */
void zwk_port_put(struct zwk_port *port)
{
	mutex_lock(&ports_lock);
	if (!--port->users) {
		list_del(&port->node);
		cancel_work_sync(&port->closer);
		stop_listening(port);
		if (port->sock->type == SOCK_DGRAM)
			zwk_inbox_stop(&port->inbox);
		zwk_socket_close(port->sock);
		kfree(port);
	}
	mutex_unlock(&ports_lock);
}

u32 zwk_port_random_number(const struct zwk_port *port)
{
	return zw_number_at(port->range, port->number,
			    get_random_u32_below(zw_numbers_at(port->range,
							       port->number)));
}

static int start_listening(struct zwk_port *port)
{
	struct zwk_acceptor *acceptor = kzalloc(sizeof(*acceptor), GFP_KERNEL);
	int err;

	if (!acceptor)
		return -ENOMEM;
	acceptor->answer = zwk_rendezvous_answer;
	set_shared(port, true);
	err = kernel_listen(port->sock, ZW_MAX_CALLERS);
	if (err)
		goto unshare;
	err = zwk_acceptor_start(acceptor, port->sock);
	if (err)
		goto shut;
	port->acceptor = acceptor;
	return 0;

shut:
	kernel_sock_shutdown(port->sock, SHUT_RD);
unshare:
	set_shared(port, false);
	kfree(acceptor);
	return err;
}

int zwk_port_expect(struct zwk_port *port)
{
	int err = 0;

	mutex_lock(&port->lock);
	atomic_inc(&port->waiting);
	if (!port->acceptor)
		err = start_listening(port);
	mutex_unlock(&port->lock);
	return err;
}

void zwk_port_expect_less(struct zwk_port *port)
{
	if (atomic_dec_and_test(&port->waiting))
		queue_work(zwk_task_queue, &port->closer);
}
