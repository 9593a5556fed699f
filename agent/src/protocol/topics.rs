//! Topic names. A `Name` holds no `/`, `+` or `#`, so it cannot reach another's topic.

use crate::base::Name;

keywords!(
    /// The last level of a device's topics.
    Leaf {
        Desired = "desired", State = "state", Online = "online", Command = "command", Reply = "reply",
        Fetch = "fetch", Chunk = "chunk", Pull = "pull", Upload = "upload",
    }
);

pub fn desired(fleet: &Name, device: Option<&Name>) -> String {
    device.map_or_else(
        || format!("stoker/v1/{fleet}/desired"),
        |device| of_device(fleet, device, Leaf::Desired),
    )
}

pub fn of_device(fleet: &Name, device: &Name, leaf: Leaf) -> String {
    format!("stoker/v1/{fleet}/devices/{device}/{leaf}")
}

/// For the operator only; a device never subscribes to a wildcard.
pub fn of_all_devices(fleet: &Name, leaf: Leaf) -> String {
    format!("stoker/v1/{fleet}/devices/+/{leaf}")
}

/// The device and the leaf of a device's topic.
pub fn split(topic: &str) -> Option<(Name, Leaf)> {
    let levels: Vec<_> = topic.split('/').collect();
    let ["stoker", "v1", _, "devices", device, leaf] = levels[..] else { return None };
    Some((device.parse().ok().filter(|name: &Name| &**name == device)?, leaf.parse().ok()?))
}
