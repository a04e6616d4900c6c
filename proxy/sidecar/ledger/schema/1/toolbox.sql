-- The file versions behind hashline tags. Digests are keyed, so no text can be read from them.
CREATE TABLE snapshots (
    path BLOB NOT NULL,
    tag TEXT NOT NULL,
    used REAL NOT NULL,
    whole BLOB NOT NULL,
    lines BLOB NOT NULL,  -- 8 bytes for each line
    PRIMARY KEY (path, tag)
);
CREATE INDEX snapshots_by_use ON snapshots (used);
