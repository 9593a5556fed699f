//! `fleet`: the operator's commands.

pub mod args;
mod enrolment;
mod questions;
mod rollout;
mod status;

use super::operator::signing_key;
use super::{Context, Output};
use crate::base::{Name, Result, text};
use crate::config::{Config, Mqtt};
use crate::fleet::editor::{Editor, Extent};
use crate::fleet::file::Contents;
use crate::fleet::observer::Observer;
use crate::fleet::{census::Census, serve};
use crate::protocol::orders::Order;
use args::{Fleet, Key};
use serde_json::json;
use std::{collections::BTreeSet, slice};

pub fn fleet(context: &Context, command: Fleet) -> Result<Output> {
    let config = &*context.config;
    match command {
        Fleet::Rollout(args) => rollout::rollout(context, &args),
        Fleet::Status { watch, html } => status::status(context, watch, html.as_deref()),
        Fleet::Classes => status::classes(config),
        Fleet::Why { device, model, key } => questions::why(config, &device, model.as_ref(), key.as_deref()),
        Fleet::Logs { device, model, key } => questions::logs(config, &device, &model, &key),
        Fleet::Rollback { model, key } => {
            change_with(config, &key, &[], Observer::open_at_once, |contents, _| {
                contents.roll_back(&model)?;
                let placement = contents.all.placement(&model);
                Ok(
                    match text::join(
                        placement.targets().filter_map(|target| target.version.as_ref()),
                        " and ",
                    ) {
                        versions if versions.is_empty() => {
                            format!("{model} is withdrawn; a device with no earlier engine keeps it")
                        }
                        versions => format!("{model} goes back to version {versions}"),
                    },
                )
            })
        }
        Fleet::Pin { device, model, version, key } => {
            change(config, &key, slice::from_ref(&device), |contents, census| {
                check_known(census, &device)?;
                let live = census
                    .report_of(&device)
                    .into_iter()
                    .flat_map(|report| &report.models)
                    .find(|status| status.name == model);
                let live = live.and_then(|status| status.release);
                if version.is_none() && live.is_none() {
                    fail!(UnknownModel, "{device} reports no live engine of {model}; give --version");
                }
                let pinned = contents.pin(&device, &model, |target| {
                    if version.is_some() { target.version == version } else { target.release == live }
                })?;
                Ok(format!("{device} is pinned to {model} {}", text::or_unknown(pinned.version)))
            })
        }
        Fleet::Unpin { device, model, key } => {
            change(config, &key, slice::from_ref(&device), |contents, _| {
                contents
                    .unpin(&device, &model)
                    .map(|()| format!("{device} follows the rollouts of {model} again"))
            })
        }
        Fleet::Remove { model, select, key } => change(config, &key, &[], |contents, census| {
            let select = select.to_selector()?;
            let is_reported =
                census.reports().flat_map(|report| &report.models).any(|status| status.name == model);
            if !is_reported && contents.known_targets(&model).next().is_none() {
                fail!(UnknownModel, "neither the fleet file nor any device has a model called {model}");
            }
            let text = format!("{model} is to be removed from {select}, unless it is pinned there");
            contents.remove_model(&model, select);
            Ok(text)
        }),
        Fleet::Retry(args) => order(config, Order::Retry, &args),
        Fleet::Rebuild(args) => order(config, Order::Rebuild, &args),
        Fleet::BuildNow(args) => order(config, Order::BuildNow, &args),
        Fleet::Cancel(args) => order(config, Order::Cancel, &args),
        Fleet::Publish { force, key } => {
            publish(config, &key, if force { Extent::Overruling } else { Extent::Everything })
        }
        Fleet::Enroll { device, fingerprint, builder } => {
            enrolment::enroll(config, &device, fingerprint, builder)
        }
        Fleet::Forget { device } => enrolment::forget(config, &device),
        Fleet::Serve { folders } => {
            serve::Server::open(&config.mqtt, folders)?.run().and_then(|()| Output::new(json!({}), ""))
        }
    }
}

/// Catches a mistyped id, which would otherwise get a document that nobody reads.
fn check_known(census: &Census, device: &Name) -> Result<()> {
    if !census.devices.contains_key(device) {
        fail!(
            UnknownDevice,
            "{device} has never reported and is not enrolled; `stoker fleet status` lists the devices"
        );
    }
    Ok(())
}

fn change(
    config: &Config,
    key: &Key,
    devices: &[Name],
    edit: impl FnOnce(&mut Contents, &Census) -> Result<String>,
) -> Result<Output> {
    change_with(config, key, devices, Observer::open, edit)
}

/// `edit` returns what it did, in words. The generation is that of the first device's document, or the fleet's.
fn change_with(
    config: &Config,
    Key { key, skip_checks }: &Key,
    devices: &[Name],
    observe: fn(&Mqtt, &Contents) -> Result<Observer>,
    edit: impl FnOnce(&mut Contents, &Census) -> Result<String>,
) -> Result<Output> {
    let (key, device) = (signing_key(key)?, devices.first());
    let mut editor = Editor::open_with(config, &key, observe)?;
    if !skip_checks {
        editor.check_trust(&BTreeSet::new(), |_, report| {
            devices.is_empty() || devices.contains(&report.device)
        })?;
    }
    let ((message, _), contents) = (editor.change_and_publish(Extent::Changed, edit)?, &editor.contents);
    let generation = contents.section(device).map(|section| section.generation);
    Output::new(json!({"device": device, "generation": generation, "message": message}), message)
}

fn order(
    config: &Config,
    order: Order,
    args::Order { model, device: devices, key }: &args::Order,
) -> Result<Output> {
    change(config, key, devices, |contents, census| {
        devices.iter().try_for_each(|device| check_known(census, device))?;
        contents.give_order(order, model, devices)?;
        let whom = if devices.is_empty() { "every device".into() } else { text::join(devices, ", ") };
        Ok(format!("{order} of {model} is ordered for {whom}; one that is offline obeys when it returns"))
    })
}

fn publish(config: &Config, Key { key, skip_checks }: &Key, extent: Extent) -> Result<Output> {
    let key = signing_key(key)?;
    let mut editor = Editor::open(config, &key)?;
    if !skip_checks {
        editor.check_trust(&BTreeSet::new(), |_, _| true)?;
    }
    let ((), documents) = editor.change_and_publish(extent, |_, _| Ok(()))?;
    if documents == 0 {
        fail!(
            FileMissing,
            "the fleet file is missing or has no model; set fleet_file, or start with `stoker fleet rollout`"
        );
    }
    let generation = editor.contents.all.generation;
    Output::new(
        json!({"generation": generation, "documents": documents}),
        format!("published {documents} document(s); the fleet is at generation {generation}"),
    )
}
