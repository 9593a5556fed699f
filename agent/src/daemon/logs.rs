//! The builder's last output for a model.

use crate::base::{Code, Name, Result, document::SIZE_LIMIT, text};
use crate::config::Config;
pub use crate::protocol::status::Log;
use crate::records::Slot;
use crate::store::Store;

/// Never empty.
pub fn last(config: &Config, model: &Name) -> Result<Vec<Log>> {
    let (store, mut logs) = (Store::at(&config.state_dir), Vec::new());
    for (runtime, kind) in config.runtimes.keys().flat_map(|runtime| [(runtime, "build"), (runtime, "test")])
    {
        let slot = Slot { model: model.clone(), runtime: runtime.clone() };
        match text::read(&store.log_path(&slot, kind), SIZE_LIMIT) {
            Ok(text) => logs.push(Log { runtime: runtime.clone(), kind: kind.into(), text }),
            Err(error) if error.code == Code::FileMissing => {}
            Err(error) => return Err(error),
        }
    }
    if logs.is_empty() {
        fail!(FileMissing, "no build or test of {model} has ended on this device");
    }
    Ok(logs)
}
