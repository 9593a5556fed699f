//! Lets the tests that need captured files show as ignored where there are none.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(field_data)");
    println!("cargo::rerun-if-env-changed=STOKER_FIELD_DATA");
    if std::env::var_os("STOKER_FIELD_DATA").is_some() {
        println!("cargo::rustc-cfg=field_data");
    }
}
