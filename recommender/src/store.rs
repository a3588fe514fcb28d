//! Histories on disk, in sled.
//!
//! ```text
//! <data-dir>/format     the version of this layout, read before sled touches anything
//! <data-dir>/history/   sled: "<namespace>/<vpa>" -> [(container, encoded history)], then the namespace, in postcard
//! ```
//!
//! The namespace is a hash of its UID, and whether it replaces an earlier one. The first release wrote none, and reads past it.
//!
//! The store is a cache that checkpoints can rebuild. So a damaged one is moved aside and a new one begun, while one of
//! a later release is refused and left as it is. All calls block.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, panic, thread};

use podfit_model::History;

use podfit_advice::{Key, Record};

/// Covers the layout and the histories in it, so it rises with [`podfit_model::encoding::VERSION`].
const FORMAT: u32 = 1;
/// Written when a store is made. sled reads some damage as an empty store, and this tells the two apart.
const SEAL: &str = "seal";
/// Values are read once, at start, so a cache would only cost memory.
const CACHE_BYTES: u64 = 256 << 10;
/// The lock of a process that was just killed can linger.
const LOCK_TRIES: u32 = 50;

/// Why the store cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store in {0} has format {1}, and this release reads up to format {FORMAT}; it has not been touched. \
         Run the newer release, or give another --data-dir to resume from checkpoints"
    )]
    Newer(PathBuf, u32),
    #[error("cannot use the store in {0}: {1}; --data-dir must be a writable directory that no other process uses")]
    Unusable(PathBuf, String),
    #[error("cannot write the store in {0}: {1}; make room, and restart the recommender")]
    Full(PathBuf, io::Error),
}

impl Error {
    fn new(directory: &Path, fault: Fault) -> Self {
        match fault {
            Fault::Io(error) if error.kind() == io::ErrorKind::StorageFull => Self::Full(directory.into(), error),
            Fault::Io(error) => Self::Unusable(directory.into(), error.to_string()),
            Fault::Damaged(cause) => Self::Unusable(directory.into(), cause),
        }
    }
}

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Store {
    db: sled::Db,
    directory: PathBuf,
}

enum Fault {
    Damaged(String),
    Io(io::Error),
}

impl From<sled::Error> for Fault {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error)
                if !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) =>
            {
                Self::Io(error)
            }
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl Store {
    /// Opens or makes the store in `directory`, and returns what it holds.
    pub fn open(directory: &Path) -> Result<(Self, Vec<(Key, Record)>), Error> {
        let unusable = |cause| Error::new(directory, Fault::Io(cause));
        let (marker, path) = (directory.join("format"), directory.join("history"));
        let format = fs::read_to_string(&marker).ok().and_then(|text| text.trim().parse().ok());
        if let Some(newer) = format.filter(|format| *format > FORMAT) {
            return Err(Error::Newer(directory.into(), newer));
        }
        fs::create_dir_all(directory).map_err(unusable)?;

        let mut opened = read(&path, format.is_some() && path.exists());
        if let Err(Fault::Damaged(cause)) = &opened {
            let aside = directory.join(format!("history.damaged-{}", jiff::Timestamp::now().as_millisecond()));
            fs::rename(&path, &aside).map_err(unusable)?;
            let aside = aside.display();
            tracing::error!(
                "the store is corrupt ({cause}); it was moved to {aside}, and history resumes from checkpoints"
            );
            opened = read(&path, false);
        }
        let (db, records) = opened.map_err(|fault| Error::new(directory, fault))?;
        if format != Some(FORMAT) {
            fs::write(&marker, format!("{FORMAT}\n")).map_err(unusable)?;
        }
        Ok((Self { db, directory: directory.into() }, records))
    }

    /// Writes each record's bytes, or removes the record for `None`, and returns once that would survive SIGKILL.
    pub fn write(&self, changes: impl IntoIterator<Item = (Key, Option<Vec<u8>>)>) -> Result<(), Error> {
        // One batch would be atomic, which is not needed, and would take several times the memory.
        let written = changes.into_iter().try_for_each(|(key, value)| match value {
            Some(bytes) => self.db.insert(key.to_string(), bytes).map(drop),
            None => self.db.remove(key.to_string()).map(drop),
        });
        let flushed = written.and_then(|()| self.db.flush());
        flushed.map(drop).map_err(|error| Error::new(&self.directory, error.into()))
    }
}

/// A record as the store holds it.
pub fn encode(record: &Record) -> Vec<u8> {
    let entries: Vec<_> = record.containers.iter().map(|tracked| (&*tracked.name, tracked.history.encode())).collect();
    postcard::to_stdvec(&(entries, record.namespace, record.replaces_earlier))
        .expect("a list has a known length, and a vector has room")
}

fn decode(key: &[u8], value: &[u8]) -> Option<(Key, Record)> {
    let (namespace, name) = str::from_utf8(key).ok()?.split_once('/')?;
    let (entries, rest) = postcard::take_from_bytes::<Vec<(&str, &[u8])>>(value).ok()?;
    let (uid_hash, replaces_earlier) = postcard::from_bytes::<(Option<u64>, bool)>(rest).unwrap_or_default();
    let mut record = Record { namespace: uid_hash, replaces_earlier, ..Record::default() };
    for (container, bytes) in entries {
        record.entry(container).history = History::decode(bytes).ok()?;
    }
    Some((Key::new(namespace, name), record))
}

fn read(path: &Path, sealed: bool) -> Result<(sled::Db, Vec<(Key, Record)>), Fault> {
    let attempt = || {
        let db = connect(path)?;
        if db.insert(SEAL, &[])?.is_none() && sealed {
            return Err(Fault::Damaged("its contents are gone".into()));
        }
        db.flush()?;
        let mut records = Vec::new();
        for entry in db.iter() {
            let (key, value) = entry?;
            if key != SEAL {
                let unreadable = || Fault::Damaged(format!("cannot read {}", String::from_utf8_lossy(&key)));
                records.push(decode(&key, &value).ok_or_else(unreadable)?);
            }
        }
        Ok((db, records))
    };
    panic::catch_unwind(attempt).unwrap_or_else(|_| Err(Fault::Damaged("sled panicked on it".into())))
}

fn connect(path: &Path) -> sled::Result<sled::Db> {
    let open = || sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open();
    for _ in 1..LOCK_TRIES {
        match open() {
            Err(sled::Error::Io(error)) if error.to_string().contains("lock") => {
                thread::sleep(Duration::from_millis(100))
            }
            outcome => return outcome,
        }
    }
    open()
}

#[cfg(test)]
mod tests {
    use podfit_api::ByResource;
    use podfit_model::{PodKey, Sample, Settings};

    use super::*;

    fn record() -> Record {
        let mut record = Record::default();
        let sample =
            Sample { at: 1_767_619_020, usage: ByResource { cpu: Some(500), memory: Some(1 << 30) }, count: 1 };
        record.entry("app").history.add_sample(PodKey::of("web-0"), sample, &Settings::default());
        record
    }

    fn filled() -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(directory.path()).unwrap();
        store.write(["web", "gone"].map(|name| (Key::new("shop", name), Some(encode(&record()))))).unwrap();
        store.write([(Key::new("shop", "gone"), None)]).unwrap();
        directory
    }

    fn assert_holds_the_record(records: &[(Key, Record)]) {
        let [(key, stored)] = records else { panic!("{records:?}") };
        assert_eq!(
            (key, stored.get("app").unwrap().span()),
            (&Key::new("shop", "web"), record().get("app").unwrap().span())
        );
    }

    #[test]
    fn what_was_written_is_there_after_reopening() {
        let directory = filled();
        let (_, records) = Store::open(directory.path()).unwrap();
        assert_holds_the_record(&records);
        assert_eq!(records[0].1.get("app"), record().get("app"));
    }

    #[test]
    fn a_store_in_format_1_still_opens() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("history")).unwrap();
        for file in ["format", "history/conf", "history/db"] {
            let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/store-v1").join(file);
            fs::copy(fixture, directory.path().join(file)).unwrap();
        }
        assert_holds_the_record(&Store::open(directory.path()).unwrap().1);
    }

    #[test]
    fn a_damaged_store_is_moved_aside_and_a_new_one_begun() {
        let damages: [fn(&Path); 4] = [
            |store| fs::write(store.join("db"), [0xa5; 4096]).unwrap(),
            |store| fs::write(store.join("db"), []).unwrap(),
            |store| fs::write(store.join("conf"), "not what sled wrote here").unwrap(),
            |store| {
                let db = connect(store).unwrap();
                db.insert("shop/web", &[9, 9]).and_then(|_| db.flush()).unwrap();
            },
        ];
        for (index, damage) in damages.into_iter().enumerate() {
            let directory = filled();
            damage(&directory.path().join("history"));
            let (store, records) = Store::open(directory.path()).unwrap();
            assert!(records.is_empty(), "damage {index}");
            store.write([(Key::new("shop", "web"), Some(encode(&record())))]).unwrap();
            let names: Vec<_> =
                fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
            assert!(names.iter().any(|name| name.to_string_lossy().starts_with("history.damaged-")), "damage {index}");
        }
    }

    #[test]
    fn a_newer_store_is_refused_untouched() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("format"), "2\n").unwrap();
        assert!(matches!(Store::open(directory.path()), Err(Error::Newer(_, 2))));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(directory.path().join("format")).unwrap(), "2\n");
    }
}
