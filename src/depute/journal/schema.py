"""The tables. `events` is the record; the others are derived from it, for quick lists."""

FORMAT = 1

# A back end fills in {bytes}, its type for binary data.
SCHEMA = """
-- A row is a JSON array of consecutive events of one run, and seq is the last one's.
CREATE TABLE events (session TEXT NOT NULL, run TEXT NOT NULL, seq BIGINT NOT NULL, body {bytes});
CREATE UNIQUE INDEX events_by_session ON events (session, seq);
CREATE INDEX events_by_run ON events (run, seq);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY, title TEXT, workspace TEXT NOT NULL DEFAULT '', source TEXT, owner TEXT,
    created DOUBLE PRECISION, updated DOUBLE PRECISION, archived INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX sessions_by_use ON sessions (updated);

-- A row for each start of a run, since its model and outcome may differ each time.
-- report_seq names the row of events that holds its report.
CREATE TABLE runs (
    session TEXT NOT NULL, id TEXT NOT NULL, seq BIGINT NOT NULL, parent TEXT, owner TEXT,
    agent TEXT, model TEXT, description TEXT, item TEXT, status TEXT, day INTEGER,
    started DOUBLE PRECISION, seconds DOUBLE PRECISION, report_seq BIGINT,
    turns INTEGER DEFAULT 0, input_tokens BIGINT DEFAULT 0, cached_tokens BIGINT DEFAULT 0,
    output_tokens BIGINT DEFAULT 0, usd DOUBLE PRECISION,
    PRIMARY KEY (session, id, seq)
);
-- It answers a dashboard alone, in order, and a running run's turns never touch it.
CREATE INDEX runs_ended ON runs (
    agent, model, status, day, owner, seconds, input_tokens, cached_tokens, output_tokens, usd
) WHERE status <> 'running';

-- Approvals and denials. A request is of the kind 'asked' until it is answered.
CREATE TABLE decisions (
    session TEXT NOT NULL, request TEXT, owner TEXT, moment DOUBLE PRECISION, kind TEXT,
    subject TEXT, detail TEXT, actor TEXT, run TEXT, agent TEXT
);
CREATE INDEX decisions_by_session ON decisions (session, request);
CREATE INDEX decisions_by_time ON decisions (moment);

-- What search looks through, with its case folded.
CREATE TABLE words (session TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX words_by_session ON words (session)
"""
