//! Lets a test show as ignored where what it needs is missing: the captured files, or root's rights.

use std::os::unix::fs::MetadataExt;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(field_data, as_root)");
    println!("cargo::rerun-if-env-changed=STOKER_FIELD_DATA");
    println!("cargo::rerun-if-env-changed=USER");
    if std::env::var_os("STOKER_FIELD_DATA").is_some() {
        println!("cargo::rustc-cfg=field_data");
    }
    if std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        println!("cargo::rustc-cfg=as_root");
    }
}
