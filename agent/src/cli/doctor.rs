//! `doctor`: checks what Stoker depends on, and says how to fix each fault.

use super::output::{Output, table};
use super::{Context, detect};
use crate::base::{Bytes, Code, Error, Name, Result, Version, clock, text};
use crate::config::{App, BuildPolicy};
use crate::daemon::load;
use crate::decide::World;
use crate::device::{Board, SystemFiles};
use crate::idle::monitor::Monitor;
use crate::model::plan::Flavour;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::command::Request;
use crate::protocol::status::Status;
use crate::release::keys::TrustedKeys;
use crate::release::support;
use crate::runtime::{Class, probe::Probe};
use nix::unistd::{AccessFlags, access};
use serde::Serialize;
use std::path::{Path, PathBuf};

keywords!(Health { Ok = "ok", Warning = "warning", Fault = "fault" });

#[derive(Serialize)]
struct Check {
    check: String,
    status: Health,
    message: String,
    fix: Option<String>,
    code: Option<Code>,
}

fn ok(check: &str, message: impl Into<String>) -> Check {
    Check { check: check.into(), status: Health::Ok, message: message.into(), fix: None, code: None }
}

fn warning(check: &str, message: impl Into<String>, fix: &str) -> Check {
    Check { status: Health::Warning, fix: Some(fix.into()), ..ok(check, message) }
}

fn fault(check: &str, error: Error, fix: &str) -> Check {
    Check { status: Health::Fault, code: Some(error.code), ..warning(check, error.message, fix) }
}

pub fn doctor(context: &Context, upgrade: Option<Version>) -> Result<Output> {
    let config = &context.config;
    let daemon = context.ask::<Status>(&Request::Status).ok().flatten().filter(|status| status.daemon);
    let mut checks = vec![match daemon {
        Some(_) => ok("daemon", "running"),
        None => warning(
            "daemon",
            "not running, or not open to this user",
            "start `stoker run`, or nothing happens between commands",
        ),
    }];
    checks.extend(
        config
            .warnings()
            .into_iter()
            .map(|message| warning("config", message, "edit the config, and reload")),
    );
    let warnings = daemon.iter().flat_map(|status| &status.warnings);
    checks.extend(warnings.map(|error| warning("daemon", &error.message, "see `stoker status`")));
    let probes = detect::probes(context);
    checks.extend(probes.iter().flat_map(|(name, probe)| runtime(context, name, probe)));
    checks.extend([
        gpu_access(context),
        clock(context),
        disk(context),
        keys(context),
        broker(context, daemon),
    ]);
    checks.extend(config.apps.iter().map(|(name, settings)| app(&format!("app {name}"), settings)));
    checks.extend(single_file_mounts(context));
    if let Some(version) = upgrade {
        checks
            .extend(stranded(&World { probes, ..load::world(config.clone(), &context.store())? }, &version));
    }
    let rows = checks.iter().flat_map(|check| {
        let fix = check.fix.as_ref().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
        [[check.status.to_string(), check.check.clone(), check.message.clone()]].into_iter().chain(fix)
    });
    let failure = checks
        .iter()
        .find_map(|check| Some(Error::new(check.code?, format!("the check of the {} failed", check.check))));
    Ok(Output::new(serde_json::json!({"checks": checks}), table([""; 3], rows))?.failing(failure))
}

fn runtime(context: &Context, name: &Name, probe: &Probe) -> Vec<Check> {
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
    let mut checks = vec![ok(title, detect::describe_runtime(probe))];
    if !facts.has_gpu() {
        let fix = if context.config.verify.allow_unverified {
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
    let mut monitor = Monitor::new(context.config.clone());
    if !monitor.can_see_gpu_load(name, facts) && context.config.idle.build == BuildPolicy::Idle {
        checks.push(warning(
            title,
            "the GPU's load cannot be read, so the board is never idle",
            "set windows or a deadline under [idle]",
        ));
    }
    checks
}

fn gpu_access(context: &Context) -> Check {
    let files = SystemFiles::new(&context.config.root);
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
        access(&context.config.root.join(&node[1..]), AccessFlags::R_OK | AccessFlags::W_OK).is_err()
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

fn clock(context: &Context) -> Check {
    let (config, fix) = (&context.config, "turn on NTP, as with `timedatectl set-ntp true`");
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

fn disk(context: &Context) -> Check {
    let (reserve, fix) =
        (context.config.limits.disk_reserve, "run `stoker gc`, free other space, or move state_dir");
    if let Err(error) = context.store().check_readable() {
        return fault("disk", error, "make it readable for the state folder's owner");
    }
    match context.store().free_bytes().map(Bytes) {
        Ok(free) if free > reserve => {
            ok("disk", format!("{free} free in {}", context.config.state_dir.display()))
        }
        Ok(free) => fault(
            "disk",
            error!(DiskFull, "{free} is free, which is less than the reserve of {reserve}"),
            fix,
        ),
        Err(error) => fault("disk", error, fix),
    }
}

fn keys(context: &Context) -> Check {
    let fix = "list the operator's .pub file under [trust] keys";
    match TrustedKeys::load(&context.config.trust.keys).map(|keys| keys.count()) {
        Ok(0) if context.config.mqtt.url.is_some() => {
            fault("keys", error!(BadKey, "none is trusted, so nothing from the broker is obeyed"), fix)
        }
        Ok(count) => ok("keys", format!("{count} trusted")),
        Err(error) => fault("keys", error, fix),
    }
}

fn broker(context: &Context, daemon: Option<Status>) -> Check {
    let mqtt = &context.config.mqtt;
    let problem = match daemon.and_then(|status| status.broker) {
        Some(broker) => broker.error,
        None if mqtt.url.is_none() => return ok("broker", "none is configured"),
        None => OperatorLink::open(mqtt, vec![crate::protocol::topics::desired(&mqtt.fleet, None)]).err(),
    };
    problem.map_or(ok("broker", "connected"), |error| {
        fault("broker", error, "check [mqtt] url, the credentials and the network")
    })
}

fn is_runnable(program: &str) -> bool {
    let folders: Vec<PathBuf> =
        std::env::var_os("PATH").map(|path| std::env::split_paths(&path).collect()).unwrap_or_default();
    let candidates = if program.contains('/') {
        vec![program.into()]
    } else {
        folders.iter().map(|folder| folder.join(program)).collect()
    };
    candidates.iter().any(|path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

/// Runs no hook: each may disturb the app.
fn app(title: &str, app: &App) -> Check {
    let commands = [&app.reload.command, &app.confirm.command, &app.stop, &app.start];
    if let Some(command) = commands.into_iter().flatten().find(|command| !is_runnable(&command.program)) {
        return fault(
            title,
            error!(HookFailed, "{} cannot be run", command.program),
            "give the program's full path, and make it executable",
        );
    }
    if let Some(path) =
        app.triton_repository.as_ref().filter(|path| access(*path, AccessFlags::W_OK).is_err())
    {
        return fault(
            title,
            error!(PermissionDenied, "{} is not a writable folder", path.display()),
            "create it for the daemon's user",
        );
    }
    if let Some(path) = app.reload.pid_file.as_ref().filter(|path| !path.exists()) {
        return warning(
            title,
            format!("{} does not exist", path.display()),
            "start the app, or an upgrade will be rolled back",
        );
    }
    if !app.confirms() {
        return warning(
            title,
            "it cannot confirm, so a bad engine is never rolled back",
            "add a confirm setting; see docs/apps.md",
        );
    }
    ok(title, format!("uses {}", text::join(&app.models, ", ")))
}

/// A mount of the plan or of `current` keeps showing the engine that was live when it was made.
fn single_file_mounts(context: &Context) -> Vec<Check> {
    let (files, store) = (SystemFiles::new(&context.config.root), context.store());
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

fn stranded(world: &World, version: &Version) -> Vec<Check> {
    let check = |slot| {
        let view = world.view(&slot);
        let live = view.stored.live()?;
        let here = view.facts().map_or(&live.class, |facts| &facts.class);
        let class = Class { flavour: Flavour::Standard, tensorrt: version.clone(), ..here.clone() };
        let title = &format!("{} on TensorRT {version}", slot.model);
        let Some(variant) =
            world.releases.get(&live.release).and_then(|manifest| manifest.variant_for(&class))
        else {
            return Some(warning(
                title,
                "stranded: its release has no ONNX to rebuild from",
                "install or roll out the ONNX first",
            ));
        };
        Some(
            if let Err(error) =
                support::check(variant, &class, view.facts().and_then(|facts| facts.dla_cores))
            {
                warning(
                    title,
                    format!("stranded ({}): {error}", error.code),
                    "publish a release with a --variant for that version first",
                )
            } else if !variant.files().all(|file| world.held.contains(&file.sha256)) {
                warning(
                    title,
                    "stranded while offline: its ONNX is not on the device",
                    "add the version to ahead_for_tensorrt under [fetch]",
                )
            } else if world.config.idle.build == BuildPolicy::Never {
                warning(
                    title,
                    "stranded until a plan comes, because build = \"never\"",
                    "publish a plan for the new class first",
                )
            } else if !variant.recipe.plugins.is_empty() {
                warning(
                    title,
                    "its plugins may have been linked against another TensorRT",
                    "try them on one board first",
                )
            } else {
                ok(title, "can be rebuilt offline")
            },
        )
    };
    world.slots().into_iter().filter_map(check).collect()
}
