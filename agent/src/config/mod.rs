//! The device's and the operator's settings. `docs/config.md` describes each key.

mod apps;
mod broker;
mod command_line;
pub mod load;
mod paths;
mod rules;
mod trust;
mod window;

pub use apps::{App, Confirm, Layout, Proof, Reload, StopFor, TritonMode};
pub(crate) use broker::BrokerAddress;
pub use broker::parse_broker_url;
pub use command_line::CommandLine;
pub use trust::Trust;
pub use window::Window;

use crate::base::{Bytes, Name, Result, Span, Version, units::MIB};
use crate::protocol::selector::Labels;
use crate::release::recipe::Tactic;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

/// A table in which every key is optional, has its default beside it, and no other key is allowed.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident { $($(#[$each:meta])* $key:ident: $type:ty = $default:expr),+ $(,)? }) => {
        #[derive(Clone, Debug, Deserialize)]
        $(#[$meta])*
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$each])* pub $key: $type,)+ }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }
    };
}
use section;

section!(Config {
    state_dir: PathBuf = "/var/lib/stoker".into(),
    root: PathBuf = "/".into(),
    device_id: Option<Name> = None,
    labels: Labels = Labels::new(),
    fleet_file: Option<PathBuf> = None,
    check_runtimes_every: Span = Span::seconds(30),
    runtimes: BTreeMap<Name, Runtime> = BTreeMap::new(),
    idle: Idle = Idle::default(),
    limits: Limits = Limits::default(),
    verify: Verify = Verify::default(),
    fetch: Fetch = Fetch::default(),
    switch: Switch = Switch::default(),
    apps: BTreeMap<Name, App> = BTreeMap::new(),
    mqtt: Mqtt = Mqtt::default(),
    trust: Trust = Trust::default(),
    metrics: Metrics = Metrics::default(),
});

section!(#[derive(Serialize)] Runtime {
    python: Option<PathBuf> = None,
    trtexec: Option<PathBuf> = None,
    prefix: Option<CommandLine> = None,
    /// Prints something that changes with the runtime, such as the id of its image.
    fingerprint: Option<CommandLine> = None,
    gpu: Option<u32> = None,
    env: BTreeMap<String, String> = BTreeMap::new(),
    models: Option<Vec<Name>> = None,
    exclude_tactics: Vec<Tactic> = Vec::new(),
});

keywords!(BuildPolicy { Idle = "idle", Window = "window", Never = "never" });

section!(Idle {
    quiet_for: Span = Span::seconds(60),
    gpu_below_percent: f64 = 10.0,
    cpu_below_percent: f64 = 50.0,
    temperature_below_celsius: f64 = 85.0,
    build: BuildPolicy = BuildPolicy::Idle,
    windows: Vec<Window> = Vec::new(),
    deadline: Option<Span> = None,
    /// For clocks kept by something that does not tell the kernel so.
    trust_clock: bool = false,
});

section!(Limits {
    build_time: Span = Span::minutes(180),
    test_time: Span = Span::minutes(5),
    hook_time: Span = Span::minutes(1),
    build_memory: Option<Bytes> = None,
    memory_reserve: Bytes = Bytes(200 * MIB),
    disk_reserve: Bytes = Bytes(500 * MIB),
    disk_quota: Bytes = Bytes(4096 * MIB),
});

section!(Verify { allow_unverified: bool = false, allow_other_gpu: bool = false });

keywords!(Transport { Auto = "auto", Http = "http", Mqtt = "mqtt" });

section!(Fetch {
    over: Transport = Transport::Auto,
    mirrors: Vec<String> = Vec::new(),
    proxy: Option<String> = None,
    /// Origin to the file that holds its bearer token.
    token_files: BTreeMap<String, PathBuf> = BTreeMap::new(),
    tls: Tls = Tls::default(),
    stall_after: Span = Span::seconds(60),
    rate_per_second: Option<Bytes> = None,
    monthly_budget: Option<Bytes> = None,
    keep_source: bool = true,
    ahead_for_tensorrt: Vec<Version> = Vec::new(),
});

section!(Tls {
    ca_file: Option<PathBuf> = None,
    cert_file: Option<PathBuf> = None,
    key_file: Option<PathBuf> = None,
});

section!(Switch {
    windows: Vec<Window> = Vec::new(),
});

section!(Mqtt {
    url: Option<String> = None,
    fleet: Name = Name::default_name(),
    username: Option<String> = None,
    password_file: Option<PathBuf> = None,
    tls: Tls = Tls::default(),
    alpn: Option<String> = None,
    client_id: Option<String> = None,
    proxy: Option<String> = None,
    keep_alive: Span = Span::minutes(5),
});

section!(Metrics {
    listen: Option<SocketAddr> = None,
});

impl Config {
    pub fn runtimes_for<'a>(&'a self, model: &'a Name) -> impl Iterator<Item = &'a Name> {
        let takes = move |runtime: &Runtime| runtime.models.as_ref().is_none_or(|only| only.contains(model));
        self.runtimes.iter().filter(move |(_, runtime)| takes(runtime)).map(|(name, _)| name)
    }

    /// The runtime that is meant where none is named.
    pub fn main_runtime(&self, model: &Name) -> Option<Name> {
        let default = Name::default_name();
        self.runtimes_for(model).min_by_key(|name| **name != default).cloned()
    }

    pub fn apps_using(&self, model: &Name, runtime: &Name) -> Vec<(&Name, &App)> {
        self.apps.iter().filter(|(_, app)| app.runtime == *runtime && app.models.contains(model)).collect()
    }
}

/// `KEY=VALUE`, as on the command line.
pub(crate) fn parse_label(text: &str) -> Result<(Name, String)> {
    let (key, value) =
        text.split_once('=').ok_or_else(|| error!(BadArguments, "a label is like site=berlin"))?;
    Ok((key.parse()?, value.trim().into()))
}
