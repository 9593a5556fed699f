//! The real binary, with real Mosquitto, SQLite and TensorRT-RTX. `make tools` installs those.
#![allow(clippy::disallowed_methods, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod support;

mod apps;
mod boards;
mod compat;
mod config;
mod device;
mod downloads;
mod faults;
mod fleet;
mod formats;
mod hosts;
mod idle;
mod inspect;
mod install;
mod judging;
mod layers;
mod logs;
mod manual;
mod memory;
mod own_files;
mod parsers;
mod patches;
mod prebuilt;
mod precision;
mod recipes;
mod refusals;
mod repository;
mod runtimes;
mod service;
mod setup;
mod storage;
mod support_bundle;
mod survival;
mod timings;
mod tutorial_certificates;
