CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    block INTEGER NOT NULL,
    -- Milliseconds since 1970, of the first and the latest repeat.
    time INTEGER NOT NULL,
    last_time INTEGER NOT NULL,
    count INTEGER NOT NULL,
    sandbox TEXT NOT NULL,
    verdict TEXT NOT NULL,
    layer TEXT NOT NULL,
    reason TEXT NOT NULL,
    remedy TEXT,
    protocol TEXT NOT NULL,
    host TEXT NOT NULL,
    port INTEGER NOT NULL,
    method TEXT,
    path TEXT,
    status INTEGER,
    credential TEXT,
    process TEXT NOT NULL,
    pid INTEGER,
    command TEXT NOT NULL,
    -- Bytes of all repeats together, and the time of the longest.
    sent INTEGER NOT NULL DEFAULT 0,
    received INTEGER NOT NULL DEFAULT 0,
    milliseconds INTEGER,
    -- What its captures are filed under, if it has any.
    ticket INTEGER
) STRICT;

CREATE INDEX entries_by_block ON entries (block);

-- A full log trims its largest share, so a flood pushes out only its own kind.
CREATE TABLE shares (
    sandbox TEXT NOT NULL,
    verdict TEXT NOT NULL,
    layer TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    -- Decisions ever stored here, and those of them since trimmed.
    stored INTEGER NOT NULL,
    trimmed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (sandbox, verdict, layer)
) STRICT, WITHOUT ROWID;

-- A run of one share's entries: the unit of searching and of trimming.
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sandbox TEXT NOT NULL,
    verdict TEXT NOT NULL,
    layer TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    first_entry INTEGER NOT NULL,
    last_entry INTEGER NOT NULL,
    -- The least and the greatest `time` of its entries.
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    -- A Bloom filter of every three bytes in a row in its entries' text.
    trigrams BLOB NOT NULL
) STRICT;

CREATE INDEX blocks_by_share ON blocks (sandbox, verdict, layer);
CREATE INDEX blocks_by_entry ON blocks (last_entry, first_entry, sandbox, verdict, layer, earliest, latest);

-- Sums for each period of `step` seconds from `start`.
CREATE TABLE totals (
    step INTEGER NOT NULL,
    -- 'host', 'rule' or 'lost'.
    kind TEXT NOT NULL,
    start INTEGER NOT NULL,
    sandbox TEXT NOT NULL,
    verdict TEXT NOT NULL,
    -- Empty for all names beyond a period's limit.
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    sent INTEGER NOT NULL,
    received INTEGER NOT NULL,
    PRIMARY KEY (step, kind, start, sandbox, verdict, name)
) STRICT, WITHOUT ROWID;
