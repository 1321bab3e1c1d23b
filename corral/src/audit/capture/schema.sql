CREATE TABLE captures (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Milliseconds since 1970. With the ticket, this finds the entry in the log.
    time INTEGER NOT NULL,
    ticket INTEGER NOT NULL,
    sandbox TEXT NOT NULL,
    -- The sandbox and the verdict. A full store trims its largest share.
    share TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    host TEXT NOT NULL,
    -- JSON: all but the bodies.
    head TEXT NOT NULL,
    -- Decoded and redacted.
    request BLOB NOT NULL,
    response BLOB NOT NULL
) STRICT;

CREATE INDEX captures_by_ticket ON captures (ticket, time);
CREATE INDEX captures_by_share ON captures (share, time, bytes);
