-- A conversation's id is also the id of its first step, the opening that no reply precedes.
CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    started REAL NOT NULL,
    seen REAL NOT NULL,
    agent TEXT NOT NULL,
    dialect TEXT NOT NULL,
    project TEXT,
    session TEXT,
    title TEXT,
    opening TEXT NOT NULL,  -- digest of the first user turn
    prefix BLOB NOT NULL    -- the overlay and tools that the first request fixed
);
CREATE INDEX conversations_by_opening ON conversations (opening, seen);

-- A reply as the agent saw it, and how the provider's history differs from that.
CREATE TABLE replies (
    id TEXT PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    parent TEXT NOT NULL,
    outline TEXT NOT NULL,  -- digest of what agents never change: call ids and names, else the prose
    detail TEXT NOT NULL,   -- digest of the rest, to choose between equal outlines
    run TEXT NOT NULL,
    at REAL NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX replies_by_outline ON replies (outline, parent);
CREATE INDEX replies_by_conversation ON replies (conversation);

-- Each text that has been sent, and what was sent for it if that was something else.
CREATE TABLE texts (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    step TEXT NOT NULL,
    digest TEXT NOT NULL,
    record BLOB,
    PRIMARY KEY (conversation, step, digest)
);

CREATE TABLE archive (
    id TEXT PRIMARY KEY,
    used REAL NOT NULL,
    text BLOB NOT NULL
);
CREATE TABLE archive_users (
    conversation TEXT NOT NULL,
    id TEXT NOT NULL REFERENCES archive ON DELETE CASCADE,
    PRIMARY KEY (id, conversation)
) WITHOUT ROWID;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    conversation TEXT,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL  -- JSON
);
CREATE INDEX audit_by_kind ON audit (kind, id);

-- Small values that features keep between runs.
CREATE TABLE kept (
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    at REAL NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (scope, key)
);
