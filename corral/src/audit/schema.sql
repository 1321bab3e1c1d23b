CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
    -- What the entry counts for in its share.
    bytes INTEGER NOT NULL
) STRICT;

CREATE INDEX entries_by_share ON entries (sandbox, verdict, layer);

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
