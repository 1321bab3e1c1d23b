//! The SQLite files, and the tally files beside them.
//!
//! A sandbox's tally counts each decision as it is made, in memory that a crash does not lose.
//! Whatever the tally has over the database was lost.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::sys::{counter::Counter, files};

const VERSION: u32 = 1;

pub struct File {
    pub name: &'static str,
    schema: &'static str,
    /// Of a new file. Each page costs several system calls, so bodies get large ones.
    page_bytes: u32,
}

pub const LOG: File = File {
    name: "log.sqlite",
    schema: include_str!("schema.sql"),
    page_bytes: 4 << 10,
};
pub const CAPTURES: File = File {
    name: "captures.sqlite",
    schema: include_str!("capture/schema.sql"),
    page_bytes: 16 << 10,
};

pub fn tally_path(folder: &Path, sandbox: &str) -> PathBuf {
    folder.join("tallies").join(sandbox)
}

pub fn open_for_writing(folder: &Path, file: &File) -> Result<Connection> {
    files::create_private_folder(&folder.join("tallies"))?;
    let path = folder.join(file.name);
    // SQLite gives its side files the mode of this one.
    drop(files::open_lock(&path)?);
    let open = || -> Result<Connection> {
        let mut database = connect(&path)?;
        database.pragma_update(None, "page_size", file.page_bytes)?;
        database.pragma_update(None, "journal_size_limit", 320 * file.page_bytes)?;
        database.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 256;",
        )?;
        if version(&database)? == 0 {
            let creation = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            creation.execute_batch(file.schema)?;
            creation.pragma_update(None, "user_version", VERSION)?;
            creation.commit()?;
        }
        Ok(database)
    };
    open().with_context(|| unusable(&path))
}

/// `None` if nothing has been logged yet.
pub fn open_for_reading(folder: &Path, file: &File) -> Result<Option<Connection>> {
    let path = folder.join(file.name);
    if !path.exists() {
        return Ok(None);
    }
    let open = || -> Result<_> {
        let database = connect(&path)?;
        database.pragma_update(None, "query_only", true)?;
        Ok((version(&database)? > 0).then_some(database))
    };
    open().with_context(|| unusable(&path))
}

fn connect(path: &Path) -> Result<Connection> {
    let database = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    database.busy_timeout(Duration::from_secs(2))?;
    database.set_prepared_statement_cache_capacity(32);
    Ok(database)
}

fn version(database: &Connection) -> Result<u32> {
    let version = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version <= VERSION,
        "it is from a newer corral; upgrade corral"
    );
    Ok(version)
}

/// The bytes in use, and those of the whole file.
pub fn sizes(database: &Connection) -> rusqlite::Result<(i64, i64)> {
    let mut sizes = database.prepare_cached(
        "SELECT (page_count - freelist_count) * page_size, page_count * page_size
         FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    )?;
    sizes.query_one([], |row| row.try_into())
}

fn unusable(path: &Path) -> String {
    format!(
        "cannot open the audit log {} (if the disk is full, free some; if the file is damaged, move it away)",
        path.display()
    )
}

/// For each sandbox, its tally less what the database has. Below zero after a power cut.
pub fn unaccounted(folder: &Path, database: &Connection) -> Result<Vec<(String, i64)>> {
    let mut stored =
        database.prepare("SELECT coalesce(sum(stored), 0) FROM shares WHERE sandbox = ?")?;
    let mut all = Vec::new();
    for tally in fs::read_dir(folder.join("tallies"))? {
        let tally = tally?;
        let sandbox = tally.file_name().to_string_lossy().into_owned();
        let difference = Counter::read(&tally.path())? as i64
            - stored.query_one([&sandbox], |row| row.get::<_, i64>(0))?;
        all.extend((difference != 0).then_some((sandbox, difference)));
    }
    Ok(all)
}
