-- Dollars are worked out once, when a request is booked. NULL: it is priced when it is read, if it can be.
ALTER TABLE daily ADD COLUMN usd REAL;
ALTER TABLE requests ADD COLUMN cost_usd REAL;
ALTER TABLE requests ADD COLUMN saved_usd REAL;
ALTER TABLE requests ADD COLUMN safety_usd REAL;
ALTER TABLE requests ADD COLUMN story TEXT;  -- the archive's id for what was said
ALTER TABLE requests ADD COLUMN run TEXT NOT NULL DEFAULT '';
ALTER TABLE requests ADD COLUMN role TEXT NOT NULL DEFAULT 'main';  -- or subagent, or side
CREATE INDEX requests_by_conversation ON requests (conversation);
CREATE INDEX audit_by_conversation ON audit (conversation);

-- The same dollars by run, for budgets, the exit line and the receipt.
CREATE TABLE spending (
    day TEXT NOT NULL,
    run TEXT NOT NULL,
    unpriced TEXT NOT NULL,  -- the model, if it has no known price
    requests INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    saved_usd REAL NOT NULL,
    safety_usd REAL NOT NULL,
    PRIMARY KEY (day, run, unpriced)
) WITHOUT ROWID;
CREATE INDEX spending_by_run ON spending (run);
