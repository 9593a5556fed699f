//! Checks what Stoker depends on, and says how to fix each fault.

use super::broker;
use super::upgrade::stranded;
use super::verdict::{Check, fault, ok, warning};
use crate::base::text::or_unknown;
use crate::base::{Bytes, Name, Result, Version, clock, text};
use crate::config::{BuildPolicy, Config};
use crate::daemon::load;
use crate::daemon::trust::Trust;
use crate::decide::World;
use crate::device::{Board, SystemFiles};
use crate::idle::monitor::Monitor;
use crate::protocol::status::Status;
use crate::runtime::probe::Probe;
use crate::store::Store;
use nix::unistd::{AccessFlags, access};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// `daemon` is the status of the one that is running, and `upgrade` a TensorRT to look ahead to.
pub fn examine(
    config: &Arc<Config>,
    daemon: Option<Status>,
    probes: BTreeMap<Name, Probe>,
    upgrade: Option<Version>,
) -> Result<Vec<Check>> {
    let mut checks = vec![match daemon {
        Some(_) => ok("daemon", "running"),
        None => warning(
            "daemon",
            "not running, or not open to this user",
            "start `stoker run`, or nothing happens between commands",
        ),
    }];
    checks.extend(config.warnings().into_iter().map(|text| warning("config", text, "edit it, and reload")));
    let warnings = daemon.iter().flat_map(|status| &status.warnings);
    checks.extend(warnings.map(|error| warning("daemon", &error.message, "see `stoker status`")));
    checks.extend(probes.iter().flat_map(|(name, probe)| runtime(config, name, probe)));
    checks.extend([gpu_access(config), clock(config), disk(config), keys(config)]);
    checks.extend(broker::examine(config, daemon.and_then(|status| status.broker)));
    checks.extend(super::apps::examine(config));
    checks.extend(single_file_mounts(config));
    let world =
        load::world(config.clone(), &Store::at(&config.state_dir)).map(|stored| World { probes, ..stored });
    checks.extend(world.iter().flat_map(super::memory::examine));
    if let Some(version) = upgrade {
        checks.extend(stranded(&world?, &version));
    }
    Ok(checks)
}

pub fn describe_runtime(probe: &Probe) -> String {
    let facts = match &probe.facts {
        Ok(facts) => facts,
        Err(error) => return error.message.clone(),
    };
    let gpu = facts.class.gpu.as_ref().map_or("no GPU".into(), |gpu| {
        format!("{} SMs, DLA cores: {}", or_unknown(gpu.sm_count), or_unknown(facts.dla_cores))
    });
    format!("{} through {}, {gpu}; class {}", facts.class.library(), facts.builder, facts.class.name())
}

fn runtime(config: &Arc<Config>, name: &Name, probe: &Probe) -> Vec<Check> {
    let title = &format!("runtime {name}");
    let facts = match &probe.facts {
        Ok(facts) => facts,
        Err(error) => {
            return vec![fault(
                title,
                error.clone(),
                "install python3-libnvinfer or libnvinfer-bin, or set python or trtexec under [runtimes.NAME]",
            )];
        }
    };
    let mut checks = vec![ok(title, describe_runtime(probe))];
    if !facts.has_gpu() {
        let fix = if config.verify.allow_unverified {
            "give it a GPU; until then, allow_unverified lets them go live untested"
        } else {
            "give it a GPU, or set allow_unverified under [verify]"
        };
        checks.push(warning(title, "it sees no GPU, so its engines stay unverified", fix));
    }
    if !facts.class.is_complete() {
        checks.push(warning(
            title,
            "its class is not known in full, so it takes no prebuilt plan",
            "in a container, mount /sys/firmware; see `stoker detect`",
        ));
    }
    let mut monitor = Monitor::new(config.clone());
    if !monitor.can_see_gpu_load(name, facts) && config.idle.build == BuildPolicy::Idle {
        checks.push(warning(
            title,
            "the GPU's load cannot be read, so the board is never idle",
            "set windows or a deadline under [idle]",
        ));
    }
    checks
}

fn gpu_access(config: &Arc<Config>) -> Check {
    let files = SystemFiles::new(&config.root);
    // Only on a Jetson does CUDA need the render node.
    let folders: &[&str] =
        if Board::detect(&files).jetson { &["/dev", "/dev/dri", "/dev/nvgpu/igpu0"] } else { &["/dev"] };
    let is_gpu_node = |path: &String| {
        ["/nvmap", "/nvhost-ctrl", "/nvhost-gpu", "/nvidiactl", "/nvidia0", "/igpu0/ctrl", "/renderD128"]
            .iter()
            .any(|end| path.ends_with(end))
    };
    let nodes: Vec<_> =
        folders.iter().flat_map(|folder| files.children(folder)).filter(is_gpu_node).collect();
    let is_closed = |node: &&String| {
        access(&config.root.join(&node[1..]), AccessFlags::R_OK | AccessFlags::W_OK).is_err()
    };
    match text::join(nodes.iter().filter(is_closed), ", ") {
        _ if nodes.is_empty() => warning(
            "GPU access",
            "there is no GPU device node",
            "load the driver; in a container, use the NVIDIA runtime",
        ),
        closed if closed.is_empty() => ok("GPU access", "this user can open the device nodes"),
        closed => fault(
            "GPU access",
            error!(PermissionDenied, "this user cannot open {closed}"),
            "add the user to the groups video and render",
        ),
    }
}

fn clock(config: &Arc<Config>) -> Check {
    let fix = "turn on NTP, as with `timedatectl set-ntp true`";
    let uses_windows = !config.idle.windows.is_empty() || !config.switch.windows.is_empty();
    match clock::plausible_now() {
        None => fault("clock", error!(ClockWrong, "it reads {}, so TLS fails", clock::timestamp()), fix),
        Some(_) if config.idle.trust_clock || clock::is_synchronised() => ok("clock", clock::timestamp()),
        Some(_) if uses_windows => {
            fault("clock", error!(ClockWrong, "it is not synchronised, so no window ever opens"), fix)
        }
        Some(_) => warning("clock", format!("{}, not synchronised", clock::timestamp()), fix),
    }
}

fn disk(config: &Arc<Config>) -> Check {
    let (reserve, fix) = (config.limits.disk_reserve, "run `stoker gc`, free other space, or move state_dir");
    if let Err(error) = Store::at(&config.state_dir).check_readable() {
        return fault("disk", error, "make it readable for the state folder's owner");
    }
    match Store::at(&config.state_dir).free_bytes().map(Bytes) {
        Ok(free) if free > reserve => ok("disk", format!("{free} free in {}", config.state_dir.display())),
        Ok(free) => fault(
            "disk",
            error!(DiskFull, "{free} is free, which is less than the reserve of {reserve}"),
            fix,
        ),
        Err(error) => fault("disk", error, fix),
    }
}

fn keys(config: &Arc<Config>) -> Check {
    let fix = "list the operator's .pub file under [trust] keys";
    match Trust::load_whole(config).map(|trust| trust.keys.count()) {
        Ok(0) if config.mqtt.url.is_some() => {
            fault("keys", error!(BadKey, "none is trusted, so nothing from the broker is obeyed"), fix)
        }
        Ok(count) => ok("keys", format!("{count} trusted")),
        Err(error) => fault("keys", error, fix),
    }
}

/// A mount of the plan or of `current` keeps showing the engine that was live when it was made.
fn single_file_mounts(config: &Arc<Config>) -> Vec<Check> {
    let (files, store) = (SystemFiles::new(&config.root), Store::at(&config.state_dir));
    let slots: Vec<_> =
        store.slots().iter().map(|slot| format!("/models/{}/{}/", slot.model, slot.runtime)).collect();
    let mounts =
        files.children("/proc").into_iter().filter_map(|process| files.read(&format!("{process}/mountinfo")));
    let sources = mounts.flat_map(|table| {
        table.lines().filter_map(|line| line.split(' ').nth(3).map(String::from)).collect::<Vec<_>>()
    });
    let too_deep: std::collections::BTreeSet<_> =
        sources.filter(|source| slots.iter().any(|slot| source.contains(slot))).collect();
    let check = |source: &String| {
        warning(
            "mounts",
            format!("{} is mounted by itself, and will never switch", Path::new(source).display()),
            "mount the folder that holds `current`",
        )
    };
    too_deep.iter().map(check).collect()
}
