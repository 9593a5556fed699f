//! `inventory.db`: the engines and their history, for people and scripts that query.
//!
//! Nothing is decided from it. It uses a rollback journal, not WAL, so that read-only users can open it.

use super::Store;
use crate::base::{AtPath, Code, Error, Name, Result, document::Document, durable, text};
use crate::records::{Engine, StoredSlot};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, params, params_from_iter};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::PathBuf;

const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];
const HISTORY_LIMIT: i64 = 10_000;
/// Someone's long query must not stall the main loop; what is missed is written later.
const PATIENCE: std::time::Duration = std::time::Duration::from_millis(200);

/// A row of the table `history`.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub at: String,
    pub model: Option<String>,
    pub runtime: Option<String>,
    pub version: Option<String>,
    pub event: String,
    pub detail: String,
}

/// An engine as `list` shows it. The keys are the table's columns.
pub fn row(engine: &Engine, active: bool) -> Value {
    let (source, build, environment) = (engine.source.as_ref(), engine.build.as_ref(), &engine.environment);
    json!({
        "model": engine.model,
        "runtime": engine.runtime,
        "engine": engine.id(),
        "version": engine.version,
        "release": engine.release,
        "active": active,
        "verified": engine.is_verified(),
        "origin": engine.origin,
        "sha256": engine.sha256,
        "size": engine.size,
        "class": engine.class.name(),
        "tensorrt": engine.class.tensorrt,
        "cuda": environment.cuda,
        "cudnn": environment.cudnn,
        "driver": environment.driver,
        "l4t": environment.l4t,
        "onnx_sha256": source.map(|source| source.onnx),
        "precision": source.map(|source| source.recipe.precision),
        "created_at": engine.created_at,
        "build_seconds": build.map(|build| build.seconds),
        "contended": build.map(|build| build.contended),
        "reproducible": build.and_then(|build| build.reproducible),
        "test": engine.outcome(),
        "latency_ms": engine.test.as_ref().and_then(|test| test.latency_ms),
    })
}

pub fn engines<'a>(
    stored_slots: impl IntoIterator<Item = &'a StoredSlot>,
) -> impl Iterator<Item = (&'a Engine, bool)> {
    stored_slots
        .into_iter()
        .flat_map(|stored| stored.engines.iter().map(|engine| (engine, stored.current == Some(engine.id()))))
        // A set has no plan of its own.
        .filter(|(engine, _)| !engine.is_set())
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let code = match cause.sqlite_error_code() {
            Some(NotADatabase | DatabaseCorrupt) => Code::BadDocument,
            // A table is missing or was altered, or a value has the wrong type.
            Some(Unknown | ConstraintViolation) | None => Code::BadDocument,
            Some(DiskFull) => Code::DiskFull,
            Some(DatabaseBusy) => Code::Busy,
            _ => Code::IoFailed,
        };
        Self::new(code, cause.to_string())
    }
}

fn schema_version(database: &Connection) -> Result<usize> {
    supported(database.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

fn supported(version: u32) -> Result<usize> {
    if version as usize > MIGRATIONS.len() {
        fail!(NewerFormat, "a newer Stoker wrote this database (schema {version}); upgrade Stoker again");
    }
    Ok(version as usize)
}

fn sql_value(value: &Value) -> rusqlite::types::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Into::into),
        other => other.as_str().map(String::from).into(),
    }
}

/// The database of one state folder.
pub struct Inventory(PathBuf);

impl Inventory {
    pub fn of(store: &Store) -> Self {
        Self(store.path("inventory.db"))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// For writing where the user may, since only then can SQLite undo a transaction that a crash cut short.
    fn open_existing(&self) -> Result<Connection> {
        Ok(Connection::open_with_flags(&self.0, OpenFlags::SQLITE_OPEN_READ_WRITE)?)
    }

    pub fn refuse_if_newer(&self) -> Result<()> {
        let ask_sqlite =
            || schema_version(&Connection::open_with_flags(&self.0, OpenFlags::SQLITE_OPEN_READ_ONLY)?);
        // Beside the journal of such a transaction, SQLite reads nothing without writing first.
        let read_header = || {
            let mut header = [[0; 4]; 16];
            std::fs::File::open(&self.0)?.read_exact(header.as_flattened_mut())?;
            let is_database = header.as_flattened().starts_with(b"SQLite format 3\0");
            supported(if is_database { u32::from_be_bytes(header[15]) } else { 0 })
        };
        let version = ask_sqlite()
            .or_else(|error| if error.code == Code::IoFailed { read_header() } else { Err(error) });
        match version.at(&self.0) {
            Err(error) if error.code == Code::NewerFormat => Err(error),
            _ => Ok(()),
        }
    }

    /// Finds damage in the pages that no update reads.
    pub(super) fn set_aside_if_damaged(&self) -> Result<()> {
        let check = || {
            let database = self.open_existing()?;
            database.busy_timeout(PATIENCE)?;
            let verdict: String = database.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
            if verdict == "ok" { Ok(()) } else { Err(error!(BadDocument, "{}", text::excerpt(&verdict))) }
        };
        match check() {
            Err(error) if error.code == Code::BadDocument => self.set_aside(&error),
            _ => Ok(()),
        }
    }

    /// A journal goes with its database: beside another one, it would be played back into that.
    fn set_aside(&self, damage: &Error) -> Result<()> {
        tracing::warn!("rebuilding {}, which is damaged: {damage}", self.0.display());
        for companion in ["db-journal", "db-wal", "db-shm"].map(|ending| self.0.with_extension(ending)) {
            if companion.exists() {
                durable::set_aside(&companion)?;
            }
        }
        durable::set_aside(&self.0)
    }

    /// Makes the table match the stored engines, and appends `events`. Writes nothing if nothing differs.
    pub fn update<'a>(
        &self,
        stored_slots: impl IntoIterator<Item = &'a StoredSlot> + Clone,
        events: &[Event],
    ) -> Result<()> {
        match self.write(stored_slots.clone(), events) {
            Err(error) if error.code == Code::BadDocument => {
                self.set_aside(&error)?;
                self.write(stored_slots, events)
            }
            written => written,
        }
        .at(&self.0)
    }

    fn write<'a>(
        &self,
        stored_slots: impl IntoIterator<Item = &'a StoredSlot>,
        events: &[Event],
    ) -> Result<()> {
        let mut database = Connection::open(&self.0)?;
        database.busy_timeout(PATIENCE)?;
        // Deleting the journal is the commit, and only at this level is that deletion synced.
        database.pragma_update(None, "synchronous", "EXTRA")?;
        let change = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (migration, version) in MIGRATIONS.iter().zip(1u32..).skip(schema_version(&change)?) {
            change.execute_batch(migration)?;
            change.pragma_update(None, "user_version", version)?;
        }
        let mut stale: BTreeSet<(String, bool)> = change
            .prepare("SELECT record, active FROM engines")?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;
        for (engine, active) in engines(stored_slots) {
            let record = String::from_utf8_lossy(&engine.to_compact()).into_owned();
            if let (false, Value::Object(mut row)) =
                (stale.remove(&(record.clone(), active)), row(engine, active))
            {
                row.insert("record".into(), record.into());
                let (columns, marks) = (text::join(row.keys(), ", "), vec!["?"; row.len()].join(", "));
                let insert = format!("INSERT OR REPLACE INTO engines ({columns}) VALUES ({marks})");
                change.execute(&insert, params_from_iter(row.values().map(sql_value)))?;
            }
        }
        for (record, active) in stale {
            change.execute("DELETE FROM engines WHERE record = ? AND active = ?", params![record, active])?;
        }
        for Event { at, model, runtime, version, event, detail } in events {
            let insert =
                "INSERT INTO history (at, model, runtime, version, event, detail) VALUES (?, ?, ?, ?, ?, ?)";
            change.execute(insert, params![at, model, runtime, version, event, detail])?;
            change
                .execute("DELETE FROM history WHERE id <= ?", [change.last_insert_rowid() - HISTORY_LIMIT])?;
        }
        Ok(change.commit()?)
    }

    /// The last `limit` events, oldest first.
    pub fn history(&self, model: Option<&Name>, limit: u32) -> Result<Vec<Event>> {
        if !self.0.try_exists().at(&self.0)? {
            return Ok(Vec::new());
        }
        self.refuse_if_newer()?;
        let read = || -> Result<Vec<Event>> {
            let database = self.open_existing()?;
            if schema_version(&database)? == 0 {
                return Ok(Vec::new());
            }
            let mut query = database.prepare(
                "SELECT at, model, runtime, version, event, detail FROM history
                 WHERE ?1 IS NULL OR model = ?1 ORDER BY id DESC LIMIT ?2",
            )?;
            let events = query.query_map(params![model.map(|name| &**name), limit], |row| {
                let (at, model, runtime, version, event, detail) = row.try_into()?;
                Ok(Event { at, model, runtime, version, event, detail })
            })?;
            Ok(events.collect::<Result<Vec<_>, _>>()?.into_iter().rev().collect())
        };
        read().at(&self.0)
    }
}
