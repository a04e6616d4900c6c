-- Compaction summaries, for `memory=local`. They outlive their conversations.
CREATE TABLE memories (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    project TEXT NOT NULL,
    digest TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (project, digest)
);
