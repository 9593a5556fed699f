//! The timings that one run of the builder starts from, and where those that it makes are kept.
//!
//! Another device's timings are on trial until a build with them has passed. Only then do they join the device's own.

use super::Job;
use crate::base::{Digest, FileRef, Result, text};
use crate::builder::work_folder::WorkFolder;
use crate::builder::{BuildResult, SHARED_TIMING_CACHE, TIMING_CACHE};
use crate::records::engine::SharedTimings;
use crate::runtime::{BuilderKind, Class};
use crate::store::timings::{CacheKind, SIZE_LIMIT, Timings};

/// What to do with a supplement's timing cache.
#[derive(Clone, Copy)]
pub(super) enum Seed {
    /// There is none, or the device's own cache holds it already.
    Absent,
    OnTrial(FileRef),
    /// It has failed a build.
    Dropped(Digest),
}

/// The timing cache in one work folder.
pub(super) struct TimingCache<'a> {
    job: &'a Job,
    work_folder: &'a WorkFolder<'a>,
    class: &'a Class,
    seed: Seed,
    /// The seed that this cache need not be given again.
    has_seen: Option<Digest>,
    /// trtexec reads one cache and cannot merge, so the device's own stays out of this run.
    stands_in: bool,
    size_before: Option<usize>,
    size_now: Option<usize>,
}

impl Job {
    pub(super) fn seed_for(&self, class: &Class, offered: Option<FileRef>) -> Seed {
        let merged = || self.store.load_timings(class, false).and_then(|own| own.seed);
        offered.filter(|seed| merged() != Some(seed.sha256)).map_or(Seed::Absent, Seed::OnTrial)
    }
}

impl<'a> TimingCache<'a> {
    pub fn lay_out(job: &'a Job, work_folder: &'a WorkFolder<'a>, seed: Seed) -> Result<Self> {
        let facts = job.assignment.facts()?;
        let (class, load) = (&facts.class, |kind| job.store.load_cache(&facts.class, kind));
        let on_trial = if let Seed::OnTrial(file) = seed { Some(file) } else { None };
        let contended = load(CacheKind::Contended).filter(|_| job.may_disturb);
        if contended.is_some() {
            job.control.mark_contended();
        }
        let has_seed = |timings: &Timings| on_trial.is_some_and(|file| timings.seed == Some(file.sha256));
        let start =
            contended.or_else(|| load(CacheKind::Trial).filter(has_seed)).or_else(|| load(CacheKind::Own));
        let has_seen = match seed {
            Seed::Absent => start.as_ref().and_then(|start| start.seed),
            Seed::OnTrial(FileRef { sha256, .. }) | Seed::Dropped(sha256) => Some(sha256),
        };
        let can_merge = facts.builder == BuilderKind::Python;
        let shared = on_trial.filter(|_| !start.as_ref().is_some_and(has_seed));
        let mut start = start.map(|start| start.bytes);
        if let Some(file) = shared {
            let bytes = text::read_bytes(&job.store.blobs.verify(&file)?, SIZE_LIMIT)?;
            if can_merge {
                work_folder.write(SHARED_TIMING_CACHE, &bytes)?;
            } else {
                start = Some(bytes);
            }
        }
        start.iter().try_for_each(|bytes| work_folder.write(TIMING_CACHE, bytes))?;
        let (size, stands_in) = (start.map(|bytes| bytes.len()), on_trial.is_some() && !can_merge);
        Ok(Self { job, work_folder, class, seed, has_seen, stands_in, size_before: size, size_now: size })
    }

    fn is_on_trial(&self) -> bool {
        matches!(self.seed, Seed::OnTrial(_))
    }

    /// A cache that cannot be kept costs the next build time, and this one nothing.
    fn keep(&mut self, kind: CacheKind, even_unchanged: bool) {
        let Ok(bytes) = text::read_bytes(&self.work_folder.path(TIMING_CACHE), SIZE_LIMIT) else { return };
        let has_changed = self.size_now.replace(bytes.len()) != Some(bytes.len());
        let kind = if self.job.control.is_contended() { CacheKind::Contended } else { kind };
        if (has_changed || even_unchanged)
            && let Err(error) =
                self.job.store.save_cache(self.class, kind, &Timings { bytes, seed: self.has_seen })
        {
            tracing::warn!("{error}");
        }
    }

    pub fn checkpoint(&mut self) {
        self.keep(if self.is_on_trial() { CacheKind::Trial } else { CacheKind::Own }, false);
    }

    /// Whether the build may have taken every timing from a cache.
    pub fn had_all_timings(&self) -> bool {
        let has_merged = self.is_on_trial() && !self.stands_in;
        has_merged || (self.size_before.is_some() && self.size_now == self.size_before)
    }

    /// After a build that passed. Returns what became of the seed.
    pub fn finish(&mut self, built: &BuildResult) -> Option<SharedTimings> {
        let outcome = match self.seed {
            Seed::Absent => return None,
            Seed::OnTrial(_) if built.rejected_shared_timings => SharedTimings::Rejected,
            Seed::OnTrial(_) => SharedTimings::Used,
            Seed::Dropped(_) => SharedTimings::Dropped,
        };
        let has_own = || self.job.store.load_cache(self.class, CacheKind::Own).is_some();
        if !self.stands_in || (outcome == SharedTimings::Used && !has_own()) {
            self.keep(CacheKind::Own, true);
        }
        Some(outcome)
    }
}
