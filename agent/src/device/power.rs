//! A Jetson's power mode, which sets the clocks that a latency was measured at.

use super::SystemFiles;
use crate::base::text;

/// Such as `15W`, or its number where nvpmodel's config does not name it.
pub(crate) fn mode(files: &SystemFiles) -> Option<String> {
    let status = files.line("/var/lib/nvpmodel/status")?;
    let number: u32 = status.split_whitespace().next()?.strip_prefix("pmode:")?.parse().ok()?;
    let name_in = |line: &str| {
        let fields = line.trim().strip_prefix('<')?.trim_start().strip_prefix("POWER_MODEL")?;
        let field = |key| fields.split([' ', '\t', '>']).find_map(|field| field.strip_prefix(key));
        field("NAME=")
            .filter(|_| field("ID=").and_then(|id| id.parse().ok()) == Some(number))
            .map(text::excerpt)
    };
    let name = files.read("/etc/nvpmodel.conf").and_then(|config| config.lines().find_map(name_in));
    Some(name.unwrap_or(number.to_string()))
}
