import asyncio
import socket

from depute.tui.loop import AT_ONCE, new_loop


def test_every_socket_is_served_though_a_task_never_rests():
    async def read(number):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(False)
            loop = asyncio.get_running_loop()
            loop.call_soon(theirs.send, bytes([number]))
            return (await loop.sock_recv(ours, 1))[0]

    async def main():
        reads = asyncio.gather(*map(read, range(AT_ONCE * 3)))
        for _ in range(1000):
            await asyncio.sleep(0)
        return reads.result()

    with asyncio.Runner(loop_factory=new_loop) as runner:
        assert runner.run(main()) == list(range(AT_ONCE * 3))
