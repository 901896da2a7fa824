"""One run's events, and those of the runs below it, folded into blocks."""

from collections.abc import Iterable

from depute.core import events as ev
from depute.core.messages import ToolCall
from depute.engine.digest import OPENING
from depute.sdk.activity import Activity, Board
from depute.sdk.commands import as_typed
from depute.tui.blocks import Answer, Block, Call, Note, Said, failure, warning
from depute.tui.children import Branch, Child, Fanout
from depute.tui.ink import DIM

_DELEGATIONS = ("Agent", "AgentMap")


class Story:
    """The run `root` is told in full. Of those below it only an outline is kept."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.blocks: list[Block] = []
        self.board = Board()
        self.tree = Branch(root, None)
        self.children: dict[str, Child] = {}
        self.version = 0  # grows with every change
        self.working = False  # and not idle, or only waiting for background children
        self.since = 0.0  # when that began
        self.begun = False
        self.context = 0  # tokens in its window
        self.ending: ev.RunFinished | None = None
        self._maps: dict[str, Fanout] = {}
        self._calls: dict[str, dict[int, Call]] = {}  # each run's latest, by position
        self._asked: tuple[ToolCall, ...] = ()
        self._answer: Answer | None = None  # that is streaming
        self._undelivered: list[Said] = []

    @property
    def unstarted(self) -> int:
        """Items that maps have yet to come to."""
        return sum(fanout.unstarted for fanout in self._maps.values() if fanout.live)

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self.version += 1

    def replay(self, events: Iterable[ev.Event], live: bool) -> None:
        """Unless the session is `live`, what never ended was cut off with its process."""
        for event in events:
            self.hear(event)
        if not live:
            for run in list(self.board.live):
                self._close(run)
                if child := self.children.get(run):
                    child.finish(None)
            self.board.live.clear()
            self.working = False

    def hear(self, event: ev.Event) -> None:
        if type(event) is ev.Delta:  # by far the commonest
            if event.run == self.root:
                self._stream(event)
            elif (child := self.children.get(event.run)) and not event.thinking:
                child.activity.doing = "writing"
            return
        self.version += 1
        activity = self.board.hear(event)
        if event.run == self.root:
            self._own(event)
        elif activity:
            self._outline(event, activity)
        match event:
            case ev.CallStarted() | ev.CallFinished():
                self._call(event)
            case ev.Replied():
                self._calls.pop(event.run, None)
                self._charge_map(event)
            case ev.Spent():
                self._charge_map(event)
            case ev.MapPlanned():
                fanout = Fanout(event, self.children.get(event.run, self.tree))
                self._maps[fanout.id] = fanout
                self._show(fanout)
            case ev.RunFinished():
                self._close(event.run)

    def _stream(self, delta: ev.Delta) -> None:
        answer = self._open_answer()
        if delta.thinking:
            answer.thinking += delta.text
        else:
            answer.text += delta.text

    def _open_answer(self) -> Answer:
        if not self._answer:
            self._answer = Answer()
            self.blocks.insert(self._before_undelivered(), self._answer)
        self._answer.changed()
        self.version += 1
        return self._answer

    def _before_undelivered(self) -> int:
        """A message that the agent has yet to read stays below what it does meanwhile."""
        at = len(self.blocks)
        while at and self.blocks[at - 1] in self._undelivered:
            at -= 1
        return at

    def _own(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted():
                self.ending, self.begun, self.since = None, True, event.at
            case ev.Prompted(origin="user" | "parent"):
                said = Said(as_typed(event.text), len(event.images), waiting=self.working)
                self._undelivered += [said] * said.waiting
                self.add(said)
                self._work(True, event.at)
            case ev.Prompted(child=str(run)) if run in self.children:
                if self.children[run].status != "interrupted":  # that is no news to the user
                    self._bring_down(self.children[run])
            case ev.Delivered():
                self._delivered()
            case ev.Phase():
                self._work(event.phase != "waiting", event.at)
            case ev.Replied(reply=reply):
                if reply.text or reply.thinking:
                    answer = self._open_answer()
                    answer.text, answer.thinking = reply.text, reply.thinking
                self._answer, self._asked = None, reply.calls
                self.context = reply.usage.tokens or self.context
            case ev.Notice():
                if event.retry and self._answer:
                    self._answer.text = self._answer.thinking = ""
                    self._answer.changed()
                    self._answer = None
                self.add(Note(event.text, DIM, "…"))
            case ev.Compacted():
                self.add(Note("The context was shortened.", DIM, "…"))
            case ev.Checked(check=check):
                said_of = f"The check `{check.command}`"
                failed = failure(f"{said_of} failed.\n{event.output[-2000:]}".strip())
                self.add(failed if check.exit_code != 0 else Note(f"{said_of} passed.", DIM, "✓"))
            case ev.RunFinished():
                self._finished(event)

    def _work(self, working: bool, at: float) -> None:
        self.working, self.since = working, self.since if self.working else at

    def _delivered(self) -> None:
        while self._undelivered:
            said = self._undelivered.pop()
            said.waiting = False
            said.changed()

    def _finished(self, event: ev.RunFinished) -> None:
        report = event.report
        self.ending, self.working, self._answer = event, False, None
        self._delivered()
        if report.status == "cancelled":
            self.add(Note(report.error or "Cancelled.", DIM, "■"))
        elif report.status != "completed":
            self.add(failure(report.error or report.status))
        cited = [f"{c.path}:{c.line} ({c.status})" for c in report.receipt.citations]
        doubtful = [citation for citation in cited if not citation.endswith("(seen)")]
        if doubtful and self.blocks and isinstance(self.blocks[-1], Answer):
            self.add(warning(f"doubtful citations: {', '.join(doubtful)}"))

    def _outline(self, event: ev.Event, activity: Activity) -> None:
        child = self.children.get(event.run)
        if isinstance(event, ev.RunStarted):
            if not child:
                parent = self.children.get(event.spec.parent or "", self.tree)
                fanout = self._maps.get(event.run.rpartition("-")[0])
                in_map = fanout and fanout.parent is parent
                child = Child(activity, fanout if in_map else parent)
                self.children[event.run] = child
                self._show(child)
                if isinstance(child.parent, Fanout):
                    child.parent.live = True
            else:
                if isinstance(child.parent, Fanout) and child.report:
                    child.parent.tally(child, -1)
                child.restart(activity)
                self._bring_down(child)
        elif child and isinstance(event, ev.Prompted):
            child.task = child.task or event.text[:2000]
        elif child and isinstance(event, ev.RunFinished):
            child.finish(event.report, event.resumable)
            if isinstance(child.parent, Fanout):
                child.parent.tally(child, 1)

    def _show(self, block: Block) -> None:
        if not isinstance(block, Branch) or block.parent is self.tree:
            self.blocks.insert(self._before_undelivered(), block)

    def _bring_down(self, child: Child) -> None:
        """Its line moves to where the conversation is now, since it has news."""
        if child.parent is self.tree:
            self.blocks.remove(child)
            self._show(child)

    def _call(self, event: ev.CallStarted | ev.CallFinished) -> None:
        own = event.run == self.root
        if event.tool in _DELEGATIONS:
            if isinstance(event, ev.CallStarted):
                return
            self._delegation_returned(event)
            if not event.outcome.is_error or OPENING in event.outcome.text:
                return  # the child's own line says it all
        calls = self._calls.setdefault(event.run, {})
        if not (call := calls.get(event.position)):
            asked = self._asked[event.position :] if own else ()
            arguments = asked[0].arguments if asked else ""
            call = calls[event.position] = Call(event.tool, event.summary, arguments)
            if own:
                self._show(call)
            elif child := self.children.get(event.run):
                child.steps.append(call)
        if isinstance(event, ev.CallFinished):
            call.finish(event.outcome, whole=own)
            del calls[event.position]

    def _delegation_returned(self, event: ev.CallFinished) -> None:
        for branch in reversed(self.children.get(event.run, self.tree).below):
            if branch.id.endswith(f".{event.position}"):
                if isinstance(branch, Child):
                    branch.background = branch.live or branch.background
                else:
                    branch.live = False
                    branch.changed()
                return

    def _charge_map(self, event: ev.Replied | ev.Spent) -> None:
        branch: Branch | None = self.children.get(event.run)
        while branch := branch and branch.parent:
            if isinstance(branch, Fanout):
                branch.progress.usage += event.usage

    def _close(self, run: str) -> None:
        for call in self._calls.get(run, {}).values():
            call.stop()
        for branch in self.children.get(run, self.tree).below:
            if isinstance(branch, Fanout) and branch.live:
                branch.live = False
                branch.changed()
