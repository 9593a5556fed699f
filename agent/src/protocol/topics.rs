//! Topic names. A `Name` holds no `/`, `+` or `#`, so it cannot reach another's topic.

use crate::base::Name;

keywords!(
    /// The last level of a device's topics.
    Leaf {
        Desired = "desired", State = "state", Online = "online", Command = "command", Reply = "reply",
        Fetch = "fetch", Chunk = "chunk", Pull = "pull", Upload = "upload",
    }
);

keywords!(
    /// The last level of the fleet's topics that access rules may deny, since 0.1.0 had none of them.
    Optional { RollCall = "roll_call", Found = "found", Claims = "claims" }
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

/// What a device subscribes to.
pub(crate) fn heard_by(fleet: &Name, device: &Name) -> Vec<String> {
    let own = [Leaf::Desired, Leaf::Online, Leaf::Command, Leaf::Chunk, Leaf::Pull];
    let own = own.into_iter().map(|leaf| of_device(fleet, device, leaf));
    own.chain([desired(fleet, None), optional(fleet, Optional::RollCall)]).collect()
}

pub(crate) fn optional(fleet: &Name, which: Optional) -> String {
    format!("stoker/v1/{fleet}/{which}")
}

pub(crate) fn as_optional(topic: &str) -> Option<Optional> {
    let levels: Vec<_> = topic.split('/').collect();
    let ["stoker", "v1", _, last] = levels[..] else { return None };
    last.parse().ok()
}

/// For trying the broker out. Nothing else listens there.
pub(crate) fn probe(fleet: &Name, device: &str, trial: &str) -> String {
    format!("stoker/v1/{fleet}/devices/{device}/probe/{trial}")
}

pub(crate) fn is_probe(topic: &str) -> bool {
    topic.split('/').nth(5) == Some("probe")
}

/// The device and the leaf of a device's topic.
pub fn split(topic: &str) -> Option<(Name, Leaf)> {
    let levels: Vec<_> = topic.split('/').collect();
    let ["stoker", "v1", _, "devices", device, leaf] = levels[..] else { return None };
    Some((device.parse().ok().filter(|name: &Name| &**name == device)?, leaf.parse().ok()?))
}
