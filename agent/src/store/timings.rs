//! Timing caches, kept by class. A cache is one JSON line that describes it, then TensorRT's bytes.

use super::{Store, ownership};
use crate::base::{Code, Digest, Result, document::Document, durable, text};
use crate::runtime::Class;
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

pub const SIZE_LIMIT: u64 = 256 << 20;
/// Each upgrade of TensorRT leaves a cache behind.
const CACHES_KEPT: usize = 16;
const LABEL_START: &str = r#"{"kind":"timing_cache","format":1,"#;

/// A cache's first line.
#[derive(Serialize, Deserialize)]
pub struct Label {
    class: Class,
    sha256: Digest,
    seed: Option<Digest>,
}

impl Document for Label {
    const KIND: &'static str = "timing_cache";
}

/// TensorRT's timing cache for one class.
pub struct Timings {
    pub bytes: Vec<u8>,
    /// The last supplement's cache that was merged into this one, or found to be of no use.
    pub seed: Option<Digest>,
}

/// The caches that a class can have. All but the first are kept only to resume a build.
#[derive(Clone, Copy)]
pub(crate) enum CacheKind {
    Own,
    /// Made beside a busy app.
    Contended,
    /// With another device's timings, which no build has passed with yet.
    Trial,
}

impl CacheKind {
    fn of(contended: bool) -> Self {
        if contended { Self::Contended } else { Self::Own }
    }
}

fn is_newer(path: &Path) -> bool {
    let label = std::fs::File::open(path).ok().and_then(|file| BufReader::new(file).lines().next()?.ok());
    label.is_some_and(|label| {
        Label::parse(label.as_bytes()).is_err_and(|error| error.code == Code::NewerFormat)
    })
}

impl Store {
    fn timings_path(&self, class: &Class, kind: CacheKind) -> PathBuf {
        let ending = match kind {
            CacheKind::Own => "cache",
            CacheKind::Contended => "contended.cache",
            CacheKind::Trial => "trial.cache",
        };
        self.path(format!("timings/{}.{ending}", class.name()))
    }

    pub fn timings_size(&self, class: &Class) -> u64 {
        [CacheKind::Own, CacheKind::Contended, CacheKind::Trial]
            .iter()
            .filter_map(|kind| self.timings_path(class, *kind).metadata().ok())
            .map(|file| file.len())
            .sum()
    }

    pub fn load_timings(&self, class: &Class, contended: bool) -> Option<Timings> {
        self.load_cache(class, CacheKind::of(contended))
    }

    /// A cache that is damaged, or another class's, is dropped: TensorRT itself checks neither reliably.
    pub(crate) fn load_cache(&self, class: &Class, kind: CacheKind) -> Option<Timings> {
        let path = self.timings_path(class, kind);
        let file = text::read_bytes(&path, SIZE_LIMIT).ok()?;
        let mut parts = file.splitn(2, |byte| *byte == b'\n');
        let (label, bytes) = (Label::parse(parts.next()?).ok(), parts.next().unwrap_or_default());
        let label = label.filter(|label| label.class == *class && label.sha256 == Digest::of(bytes));
        if label.is_none() && !is_newer(&path) {
            tracing::warn!("dropping {}, which is damaged or not this class's", path.display());
            let _ = durable::remove(&path);
        }
        Some(Timings { bytes: bytes.into(), seed: label?.seed })
    }

    pub fn drop_contended_timings(&self, class: &Class) -> Result<()> {
        durable::remove(&self.timings_path(class, CacheKind::Contended))
    }

    pub(crate) fn drop_unfinished_timings(&self, class: &Class) {
        let trial = durable::remove(&self.timings_path(class, CacheKind::Trial));
        if let Err(error) = trial.and(self.drop_contended_timings(class)) {
            tracing::warn!("{error}");
        }
    }

    pub fn save_timings(&self, class: &Class, contended: bool, timings: &Timings) -> Result<()> {
        self.save_cache(class, CacheKind::of(contended), timings)
    }

    pub(crate) fn save_cache(&self, class: &Class, kind: CacheKind, timings: &Timings) -> Result<()> {
        let label = Label { class: class.clone(), sha256: Digest::of(&timings.bytes), seed: timings.seed };
        let file = [&label.to_compact(), &b"\n"[..], &timings.bytes].concat();
        let path = self.timings_path(class, kind);
        if is_newer(&path) {
            return Ok(());
        }
        durable::write(&path, &file, durable::GROUP)?;
        let mut others = durable::entries(durable::parent(&path));
        others.retain(|other| *other != path && ownership::begins_with(other, LABEL_START));
        others.sort_by_key(|other| other.metadata().and_then(|file| file.modified()).ok());
        others.iter().rev().skip(CACHES_KEPT - 1).try_for_each(|oldest| durable::remove(oldest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::class;

    #[test]
    fn caches_of_former_classes_do_not_pile_up() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path());
        store.prepare().unwrap();
        for patch in 0..CACHES_KEPT + 3 {
            let class = class(&format!("8.5.{patch}.0"));
            store.save_timings(&class, false, &Timings { bytes: b"timings".into(), seed: None }).unwrap();
            assert!(store.load_timings(&class, false).is_some());
        }
        assert_eq!(durable::entries(&store.path("timings")).len(), CACHES_KEPT);
    }

    #[test]
    fn only_a_whole_cache_of_this_class_is_used() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path());
        store.prepare().unwrap();
        let (ours, other) = (class("8.5.2.2"), class("8.5.2.3"));
        store.save_timings(&ours, false, &Timings { bytes: b"tim\nings".into(), seed: None }).unwrap();
        assert_eq!(store.load_timings(&ours, false).unwrap().bytes, b"tim\nings");
        assert!(store.load_timings(&ours, true).is_none());

        let file = std::fs::read(store.timings_path(&ours, CacheKind::Own)).unwrap();
        for (class, bytes) in [(&other, &file[..]), (&ours, &file[..file.len() - 1])] {
            let path = store.timings_path(class, CacheKind::Own);
            durable::write(&path, bytes, durable::GROUP).unwrap();
            assert!(store.load_timings(class, false).is_none() && !path.exists());
        }
    }

    #[test]
    fn a_newer_cache_and_other_peoples_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (store, ours) = (Store::at(folder.path()), class("8.5.2.2"));
        store.prepare().unwrap();
        let others = (0..CACHES_KEPT).map(|number| store.path(format!("timings/yolo-trt{number}.cache")));
        let paths: Vec<_> = others.chain([store.timings_path(&ours, CacheKind::Own)]).collect();
        let newer = b"{\"kind\":\"timing_cache\",\"format\":2}\ntimings";
        paths.iter().for_each(|path| durable::write(path, newer, durable::GROUP).unwrap());
        assert!(store.load_timings(&ours, false).is_none());
        for class in [ours, class("8.5.2.3")] {
            store.save_timings(&class, false, &Timings { bytes: b"new".into(), seed: None }).unwrap();
        }
        assert!(paths.iter().all(|path| std::fs::read(path).unwrap() == newer));
    }
}
