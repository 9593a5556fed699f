//! `/proc`, `/sys` and `/etc`, read under a root that config can move.

use std::io::Read;
use std::path::{Path, PathBuf};

const SIZE_LIMIT: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct SystemFiles(PathBuf);

impl SystemFiles {
    pub fn new(root: &Path) -> Self {
        Self(root.into())
    }

    pub fn is_this_machine(&self) -> bool {
        self.0 == Path::new("/")
    }

    fn resolve(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.resolve(path).exists()
    }

    /// Never retries: sensors that are powered off fail every read.
    pub fn read(&self, path: &str) -> Option<String> {
        let mut bytes = Vec::new();
        std::fs::File::open(self.resolve(path)).ok()?.take(SIZE_LIMIT).read_to_end(&mut bytes).ok()?;
        Some(crate::base::text::decode(&bytes))
    }

    pub fn line(&self, path: &str) -> Option<String> {
        let text = self.read(path)?;
        Some(text.split(['\0', '\n']).next()?.trim().to_owned()).filter(|line| !line.is_empty())
    }

    pub fn number(&self, path: &str) -> Option<f64> {
        self.line(path)?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// The paths of a folder's entries.
    pub fn children(&self, folder: &str) -> Vec<String> {
        let entries = crate::base::durable::entries(&self.resolve(folder));
        entries
            .iter()
            .filter_map(|entry| Some(format!("{folder}/{}", entry.file_name()?.to_str()?)))
            .collect()
    }

    /// Where a device tree node is. Containers may have only the target of the link in `/proc`.
    pub fn tree(&self, node: &str) -> String {
        let usual = format!("/proc/device-tree/{node}");
        if self.exists(&usual) { usual } else { format!("/sys/firmware/devicetree/base/{node}") }
    }

    /// A `/proc/meminfo` figure, in bytes.
    pub fn memory(&self, key: &str) -> Option<u64> {
        meminfo_figure(&self.read("/proc/meminfo")?, key)
    }
}

pub(super) fn meminfo_figure(meminfo: &str, key: &str) -> Option<u64> {
    let value = meminfo.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}
