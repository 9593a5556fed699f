//! `setup`: joins a fleet, has the daemon reload, and says how to enroll the device.

use super::{Context, Output, queries};
use crate::base::{Result, text};
use crate::protocol::command::Request;
use crate::setup::{self, Joined, SetupFlags};
use serde_json::json;

pub fn setup(context: &Context, flags: &SetupFlags) -> Result<Output> {
    let Joined { drop_in, dropped, has_broker } = setup::join(context.config_file.as_deref(), flags)?;
    let reloaded = context.ask::<bool>(&Request::Reload)?.is_some();
    let daemon = if reloaded { "the daemon has taken it" } else { "no daemon is running yet" };
    let mut text = format!("wrote {}; {daemon}\n", drop_in.display());
    if !has_broker {
        text += "It has no broker, so it takes releases only from `stoker install`; --broker adds one.\n";
    }
    if !dropped.is_empty() {
        text +=
            &format!("The broker is a new one, so these no longer count: {}\n", text::join(&dropped, ", "));
    }
    let (identity, how_to_enroll) = queries::read_identity(context)?;
    let json = json!({
        "config": drop_in, "reloaded": reloaded, "dropped": dropped,
        "device_id": identity.device_id, "fingerprint": identity.fingerprint,
    });
    Output::new(json, text + &how_to_enroll)
}
