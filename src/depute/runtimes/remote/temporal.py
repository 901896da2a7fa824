"""All that depute asks of Temporal: give each handoff to one worker, and to another if that dies.

Only two ids go through it, the run's and the handoff's.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from functools import cache
from pathlib import Path
from time import time

from temporalio import activity, workflow
from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, TLSConfig, WorkflowFailureError
from temporalio.common import Priority, RetryPolicy, WorkflowIDConflictPolicy
from temporalio.exceptions import ActivityError, ApplicationError, ApplicationErrorCategory
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from depute.core.config import Remote
from depute.core.errors import DeputeError, UsageError
from depute.core.text import one_line

BEAT = timedelta(seconds=1)
SILENCE = timedelta(seconds=5)  # after this, a worker is given up for dead
MAX_TAKEOVERS = 20
POLL_AGE = 75  # seconds. A worker's poll lasts a minute, and Temporal remembers it for five
_EXPECTED = ApplicationErrorCategory.BENIGN  # logged with no traceback
_CALL = timedelta(seconds=5)


class Unreachable(DeputeError):
    pass


@workflow.defn(name="depute-run")
class RunWorkflow:
    @workflow.run
    async def run(self, run: str, handoff: str) -> None:
        async def work(attempts: int, priority: Priority) -> None:
            await workflow.execute_activity(
                "depute-work",
                args=[run, handoff],
                start_to_close_timeout=timedelta(days=30),  # a run has a clock of its own
                heartbeat_timeout=SILENCE,
                retry_policy=RetryPolicy(BEAT / 2, 1, maximum_attempts=attempts),
                priority=priority,
            )

        try:
            await work(1, Priority.default)
        except ActivityError:  # a run that lost its worker goes ahead of those that wait for one
            await work(MAX_TAKEOVERS, Priority(priority_key=1))


async def connect(config: Remote, env: Mapping[str, str], identity: str | None = None) -> Client:
    def read(path: str | None) -> bytes | None:
        try:
            return Path(path).read_bytes() if path else None
        except OSError as error:
            raise UsageError(f"[remote] names {path}, which cannot be read: {error}") from None

    key = env.get("TEMPORAL_API_KEY", "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError("TEMPORAL_API_KEY holds characters that no key has. Copy the key again.")
    if bool(config.tls_cert) != bool(config.tls_key):
        raise UsageError("[remote] needs both tls_cert and tls_key, or neither.")
    tls: TLSConfig | bool = False
    if config.tls or (config.tls is None and (key or config.tls_ca or config.tls_cert)):
        tls = TLSConfig(
            server_root_ca_cert=read(config.tls_ca),
            domain=config.tls_server_name,
            client_cert=read(config.tls_cert),
            client_private_key=read(config.tls_key),
        )
    try:
        return await Client.connect(
            config.temporal,
            namespace=config.namespace,
            api_key=key,
            tls=tls,
            identity=identity,
            runtime=_runtime(),
            connect_timeout=_CALL,
        )
    except (RuntimeError, ValueError) as error:
        raise _unreachable(config, error) from None


@cache
def _runtime() -> Runtime:
    """By default Temporal's core logs to standard output, where a caller's results go."""
    (logger := logging.getLogger("depute.temporal")).addHandler(logging.NullHandler())
    plainly = LogForwardingConfig(
        logger,
        append_target_to_name=False,
        prepend_target_on_message=False,
        append_log_fields_to_message=False,
    )
    logs = LoggingConfig(LoggingConfig.default.filter, plainly)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


def _unreachable(config: Remote, error: Exception) -> Unreachable:
    cause = str(error).partition(": Status {")[0]  # the rest is a dump of the response
    cause = re.sub(r'.*message: "([^"]+)".*', r"\1", cause)  # the system's own words, if any
    return Unreachable(
        f"Temporal at {config.temporal} cannot be used ({one_line(cause, 300)}). "
        "Start it, or check [remote] and TEMPORAL_ADDRESS."
    )


class Scheduler:
    """The caller's end."""

    def __init__(self, config: Remote, env: Mapping[str, str]) -> None:
        self.config, self._env = config, env
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def connect(self) -> Client:
        async with self._connecting:
            self._client = self._client or await connect(self.config, self._env)
            return self._client

    async def see_through(self, run: str, handoff: str) -> None:
        """Keep a workflow going for a handoff, until cancelled or until Temporal gives up."""
        while True:
            try:
                handle = await (await self.connect()).start_workflow(
                    RunWorkflow.run,
                    args=[run, handoff],
                    id=f"{run}/{handoff}",
                    task_queue=self.config.queue,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    task_timeout=2 * BEAT,
                    rpc_timeout=_CALL,
                )
                await asyncio.sleep(5)  # the journal tells of the end, so most need no watching
                await handle.result()
            except (RPCError, Unreachable):
                pass  # `problem` tells the user
            except WorkflowFailureError as error:
                cause: BaseException = error
                while cause.__cause__:
                    cause = cause.__cause__
                raise DeputeError(f"No worker could finish it: {cause}") from None
            await asyncio.sleep(1)

    async def may_be_at_work(self, run: str, handoff: str) -> bool:
        """A worker that drains no longer listens, and one can do without Temporal for a while."""
        try:
            handle = (await self.connect()).get_workflow_handle(f"{run}/{handoff}")
            pending = (await handle.describe(rpc_timeout=_CALL)).raw_description.pending_activities
        except (RPCError, Unreachable):
            return True
        started = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        return any(each.state == started for each in pending)

    async def problem(self) -> DeputeError | None:
        """Why work is not being taken up, if there is a reason besides busy workers."""
        config = self.config
        request = DescribeTaskQueueRequest(
            namespace=config.namespace,
            task_queue=TaskQueue(name=config.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,  # even a full worker polls it
        )
        try:
            service = (await self.connect()).workflow_service
            queue = await service.describe_task_queue(request, timeout=_CALL)
        except RPCError as error:
            return _unreachable(config, error)
        except Unreachable as error:
            return error
        if any(each.last_access_time.seconds > time() - POLL_AGE for each in queue.pollers):
            return None
        return DeputeError(
            f"No worker is listening on the queue {config.queue!r} of Temporal at "
            f"{config.temporal}. Start one with `depute worker`."
        )


async def serve(
    client: Client,
    config: Remote,
    slots: int,
    grace: float,
    do: Callable[[str, str], Awaitable[None]],
    stop: asyncio.Event,
) -> None:
    """The worker's end. It awaits `do(run, handoff)`, and cancels it if the run must move on."""

    @activity.defn(name="depute-work")
    async def work(run: str, handoff: str) -> None:
        task = asyncio.ensure_future(do(run, handoff))
        try:
            while not task.done():
                activity.heartbeat()
                await asyncio.wait([task], timeout=BEAT.total_seconds())
            task.result()
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            raise ApplicationError("Its worker left.", category=_EXPECTED) from None
        except Exception as error:  # its text could quote the work, which Temporal must not hold
            cause = f"{type(error).__name__} on worker {client.identity}"
            raise ApplicationError(cause, category=_EXPECTED) from None

    worker = Worker(
        client,
        task_queue=config.queue,
        workflows=[RunWorkflow],
        activities=[work],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=slots,
        # A frozen worker swallows a task for each poll that it has open, and whatever is sent to
        # it for having the workflow in its cache. Each must time out in its turn.
        max_cached_workflows=0,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        max_heartbeat_throttle_interval=BEAT,
        graceful_shutdown_timeout=timedelta(seconds=grace),
    )
    running, stopped = asyncio.create_task(worker.run()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        if not running.done():
            await worker.shutdown()
    try:
        await running
    except RuntimeError as error:  # such as a namespace that does not exist, or a refused key
        raise _unreachable(config, error) from None
