"""Children on other machines.

The caller keeps the tree: it starts a run, checks and merges its work, and ends it. Only the work
between, `engine.work.work`, is handed to a worker. The two speak through the journal alone.

    notes.py        what they say to each other, and the state of a handoff that derives from it
    caller.py       the caller's tree, whose runs mirror what workers record
    handoff.py      the caller's side of one handoff
    landing.py      the worktree that the work comes back into
    visit.py        the worker's side of a handoff
    lookout.py      the caller's watch for a queue without workers
    checkpoints.py  the worker's writer, which commits files together with the calls that made them
    site.py         what a worker keeps of a session
    live.py         streamed text and other events that are never stored
    parcels.py      files and terms, on their way through the database
    surroundings.py the ignore rules from outside the workspace
    purse.py        the budget, in the database
    temporal.py     who does which handoff, and who takes over
"""
