-- The newest requests to providers, for the live view.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    conversation TEXT NOT NULL,
    host TEXT NOT NULL,
    model TEXT NOT NULL,
    cause TEXT NOT NULL,
    status INTEGER NOT NULL,
    first_token_seconds REAL NOT NULL,
    seconds REAL NOT NULL,
    miss TEXT NOT NULL,
    usage TEXT NOT NULL,  -- JSON, as is the next
    saved TEXT NOT NULL
);

-- All use, ever, as sums of tokens. Prices are applied when it is read.
CREATE TABLE daily (
    day TEXT NOT NULL,
    project TEXT NOT NULL,
    agent TEXT NOT NULL,
    variant TEXT NOT NULL,
    host TEXT NOT NULL,
    model TEXT NOT NULL,
    band INTEGER NOT NULL,  -- the prompts were longer than this; some prices rise with length
    book TEXT NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    output INTEGER NOT NULL,
    PRIMARY KEY (day, project, agent, variant, host, model, band, book, name)
) WITHOUT ROWID;
