-- The tables of the rate limiter, in format 1. With another prefix, replace ratelimit in each name.

CREATE TABLE IF NOT EXISTS ratelimit_counters (
    key     bytea PRIMARY KEY,
    state   bytea NOT NULL,
    expires timestamptz NOT NULL
) WITH (fillfactor = 80); -- room for an update to stay in its page, and so leave the indexes alone

CREATE INDEX IF NOT EXISTS ratelimit_counters_expires ON ratelimit_counters (expires);

CREATE TABLE IF NOT EXISTS ratelimit_overrides (
    number  bigint PRIMARY KEY,
    line    text NOT NULL,
    expires timestamptz NOT NULL
);

-- Posts last for seconds, so they need not outlast a crash.
CREATE UNLOGGED TABLE IF NOT EXISTS ratelimit_posts (
    board   text,
    name    text,
    body    text NOT NULL,
    expires timestamptz NOT NULL,
    PRIMARY KEY (board, name)
);
