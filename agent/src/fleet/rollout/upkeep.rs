//! Keeps a long-running process in line with the fleet file, and the broker in line with that.

use crate::base::Result;
use crate::fleet::editor::{Editor, Extent};
use crate::fleet::file::{FleetFile, Stamp};
use crate::fleet::trust;
use std::time::{Duration, Instant};

/// Another process may be between saving and publishing, and its message may still be on the way.
const MEND_AFTER: Duration = Duration::from_secs(2);

/// What was last seen of the fleet file and the broker.
#[derive(Default)]
pub(crate) struct Upkeep {
    stamp: Option<Stamp>,
    checks_trust: bool,
    must_mend: bool,
    differs_since: Option<Instant>,
}

impl Upkeep {
    /// For a process that cannot know what the broker lost before it started.
    pub fn mending_first(skip_checks: bool) -> Self {
        Self { checks_trust: !skip_checks, must_mend: true, ..Self::default() }
    }

    /// Hears the fleet for `time`, and heeds other commands. After an error, no step may be taken.
    pub fn keep_up(&mut self, editor: &mut Editor, time: Duration) -> Result<()> {
        editor.observer.listen(time);
        self.must_mend |= std::mem::take(&mut editor.observer.has_reconnected);
        editor.observer.outage.clone().map_or(Ok(()), Err)?;
        let stamp = Some(FleetFile::stamp(editor.config)?);
        if stamp != self.stamp {
            editor.contents = FleetFile::read(editor.config)?.contents;
            editor.keys = trust::keys(editor.config)?.and(editor.key.as_trusted());
            editor.observer.follow(&editor.contents)?;
            self.stamp = stamp;
        }
        let differs = editor.contents.all.published.is_some() && !editor.is_on_broker(None, &editor.contents);
        self.differs_since = differs.then(|| self.differs_since.unwrap_or_else(Instant::now));
        if self.must_mend || self.differs_since.is_some_and(|since| since.elapsed() > MEND_AFTER) {
            if self.checks_trust {
                editor.check_trust(&[], |_, _| true)?;
            }
            let ((), documents) = editor.change_and_publish(Extent::Lost, |_, _| Ok(()))?;
            if documents > 0 {
                tracing::info!("published {documents} document(s) that the broker lacked");
            }
            (self.must_mend, self.differs_since) = (false, None);
        }
        editor.history.look(&editor.observer.census, &editor.contents);
        Ok(())
    }
}
