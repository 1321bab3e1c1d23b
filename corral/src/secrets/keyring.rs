//! The OS keyring, with a time limit: a locked one may wait for a prompt that nobody sees.

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use keyring::{Entry, Error};

use super::Value;

const TIME_LIMIT: Duration = Duration::from_secs(20);
const LOCKED: &str = "the keyring is locked or does not answer. Unlock it and try again";

fn with_entry<T: Send + 'static>(
    key: &str,
    act: impl FnOnce(Entry) -> keyring::Result<T> + Send + 'static,
) -> Result<keyring::Result<T>> {
    // Just after one wait in vain, further secrets do not each get their own.
    static GAVE_UP: Mutex<Option<Instant>> = Mutex::new(None);
    let gave_up = || GAVE_UP.lock().expect("no holder panics");
    ensure!(
        gave_up().is_none_or(|time| time.elapsed() > Duration::from_secs(1)),
        LOCKED
    );
    let (sender, receiver) = mpsc::channel();
    let key = key.to_owned();
    thread::spawn(move || sender.send(Entry::new("corral", &key).and_then(act)));
    receiver
        .recv_timeout(TIME_LIMIT)
        .inspect_err(|_| *gave_up() = Some(Instant::now()))
        .map_err(|_| anyhow!(LOCKED))
}

pub fn exists() -> Result<bool> {
    Ok(with_entry("probe", |_| Ok(()))?.is_ok())
}

pub fn set(key: &str, value: &Value) -> Result<()> {
    let value = value.clone();
    with_entry(key, move |entry| entry.set_password(value.expose()))?.context(LOCKED)
}

pub fn get(key: &str) -> Result<Value> {
    match with_entry(key, |entry| entry.get_password())? {
        Ok(text) => Value::parse(&text),
        Err(Error::NoEntry) => Err(anyhow!(
            "the keyring no longer has it. Set it again, or remove it with `corral secret rm`"
        )),
        Err(Error::NoDefaultStore) => Err(anyhow!(
            "the keyring cannot be reached. Run `corral proxy stop`, then try again from your desktop"
        )),
        Err(error) => Err(error).context(LOCKED),
    }
}

pub fn delete(key: &str) -> Result<()> {
    match with_entry(key, |entry| entry.delete_credential())? {
        Err(Error::NoEntry) => Ok(()),
        deleted => deleted.context(LOCKED),
    }
}
